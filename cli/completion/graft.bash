# bash completion for graft. It asks `graft --help` for the options, so it cannot fall behind.

_graft_options() {
  "$1" --help 2>/dev/null |
    sed -nE 's/^  (-[-[:alnum:]]+)(, (-[-[:alnum:]]+))?.*/\1 \3/p'
}

_graft() {
  local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} choices='' index
  # bash splits --abi=host into three words.
  if [[ $word == = ]]; then
    word=''
  elif [[ $previous == = ]]; then
    previous=${COMP_WORDS[COMP_CWORD - 2]}
  fi

  COMPREPLY=()
  for ((index = 1; index < COMP_CWORD; index++)); do
    [[ ${COMP_WORDS[index]} == -- ]] && return
  done

  if ((COMP_CWORD == 1)); then
    choices='run link dump why --help --version'
  elif [[ $previous == --abi ]]; then
    choices='darwin host'
  elif [[ $previous == --at ]]; then
    choices='pre-prune post-prune post-allocation pre-fixup post-fixup'
  elif [[ $previous == --format ]]; then
    choices='text json dot'
  elif [[ $word == -* ]]; then
    choices=$(_graft_options "${COMP_WORDS[0]}")
  fi
  # With no choices, bash completes file names.
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _graft graft
