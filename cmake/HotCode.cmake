# A link that follows other work waits mostly for its own code and tables to reach the processor, and
# a first link for their pages to be mapped. So the functions that a small link runs are put side by
# side, and so are the data of their files. src/session/prefetch.c fetches these ranges at once.
# What a first link and other common links add comes after them, so that it takes few more pages.
#
# This writes the linker script that does so, and sets `hot_code_script` to its path.

target_compile_options(graft_objects PRIVATE -ffunction-sections)

set(hot_code_list ${CMAKE_CURRENT_LIST_DIR}/hot-code.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${hot_code_list})
file(STRINGS ${hot_code_list} lines REGEX "^[^#]")

set(code "")
set(files "")
set(other_constants "")
set(is_for_every_link ON)
foreach(line ${lines})
  string(REPLACE "HOST" ${host_processor} line "${line}")
  if(line STREQUAL "[first link]")
    string(APPEND code "    hot_code_end = .;\n")
    set(is_for_every_link OFF)
  elseif(line MATCHES "^([^[ ]+) (.+)$")
    # A compiler's clones of a function have its name and a suffix.
    string(APPEND code "    *${CMAKE_MATCH_1}.o(.text.${CMAKE_MATCH_2} .text.${CMAKE_MATCH_2}.*)\n")
    if(CMAKE_MATCH_1 STREQUAL "*")
      continue()
    elseif(is_for_every_link)
      list(APPEND files ${CMAKE_MATCH_1})
    else()
      string(APPEND other_constants "    *${CMAKE_MATCH_1}.o(.rodata .rodata.cst* .rodata.*str1.1)\n")
    endif()
  endif()
endforeach()

list(REMOVE_DUPLICATES files)
list(APPEND files registry.c)
set(constants "")
set(tables "")
set(variables "")
foreach(file ${files})
  string(APPEND constants "    *${file}.o(.rodata .rodata.cst*)\n")
  string(APPEND other_constants "    *${file}.o(.rodata.*str1.1)\n") # mostly for errors
  string(APPEND tables "    *${file}.o(.data.rel.ro .data.rel.ro.*)\n")
  string(APPEND variables "    *${file}.o(.data .data.rel .data.rel.local .bss)\n")
endforeach()

set(hot_code_script ${PROJECT_BINARY_DIR}/hot-code.ld)
file(CONFIGURE OUTPUT ${hot_code_script} @ONLY CONTENT "SECTIONS {
  .text.hot 0 : {
    hot_code_start = .;
@code@  }
  .rodata.hot 0 : {
    hot_constants_start = .;
@constants@    hot_constants_end = .;
@other_constants@  }
  .data.rel.ro.hot 0 : {
    hot_tables_start = .;
@tables@    hot_tables_end = .;
  }
  .data.hot 0 : {
    hot_variables_start = .;
@variables@    hot_variables_end = .;
  }
}
")
