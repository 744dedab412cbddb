#!/bin/sh
# guest.sh TEST...: what runs in the guest. See run-in-guest.
export GRAFT_TEST_OBJECTS="$PWD/objects"
status=0

# The command starts itself again to make room for large or over-aligned thread-locals.
for object in small large aligned tiny; do
  output=$(WORD=kept ./graft run $object.o -- argument 2>&1)
  echo "$object.o: $output"
  [ "$output" = "main 6, thread 6, argument kept, page size 16384" ] || status=1
done

for test; do
  if "./$test" >log 2>&1; then
    echo "$test: $(grep -c ' OK ' log) passed, $(grep -c 'SKIPPED \] [a-z]' log) skipped"
  else
    cat log
    status=1
  fi
done
exit $status
