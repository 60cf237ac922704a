# Installs the build in BUILD, checks what the library exports, and builds and runs the manual's C
# and C++ programs against it.
cmake_minimum_required(VERSION 3.28)
set(work ${BUILD}/tests/cpp/installed)
file(REMOVE_RECURSE ${work})

function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output ECHO_OUTPUT_VARIABLE
                  COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(expect_none problem names)
  if(NOT names STREQUAL "")
    message(FATAL_ERROR "${problem}:\n${names}")
  endif()
endfunction()

function(check_exports library header)
  execute_process(COMMAND nm --dynamic --defined-only --demangle ${library}
                  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  # Every public C++ name is directly in our namespace, or is a member of a class there.
  set(cxx "([a-z ]+ for )?tilewright::([A-Z][A-Za-z0-9]*::)?[^:( \n]+(:cxx11])?[(@]")
  string(REGEX REPLACE "[0-9a-f]+ . (tw_|TILEWRIGHT_|${cxx})[^\n]*\n" "" foreign "${symbols}")
  expect_none("The library exports symbols that are not its API" "${foreign}")

  string(REGEX MATCHALL " tw_[a-z0-9_]+" exported "${symbols}")
  file(STRINGS ${header} declared REGEX "^TW_API ")
  list(TRANSFORM declared REPLACE "^[^(]*( tw_[a-z0-9_]+)[(].*" "\\1")
  set(missing ${declared})
  list(REMOVE_ITEM missing ${exported})
  expect_none("The library lacks functions of tilewright.h" "${missing}")
  list(REMOVE_ITEM exported ${declared})
  expect_none("The library exports C functions that tilewright.h lacks" "${exported}")
endfunction()

# The first block of that kind in the manual is a whole program.
function(check_example language suffix expected)
  file(READ ${CMAKE_CURRENT_LIST_DIR}/../../../docs/c-api.md manual)
  string(REGEX MATCH "```${suffix}\n([^`]*)```" block "${manual}")
  file(WRITE ${work}/example.${suffix} "${CMAKE_MATCH_1}")
  run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR} -B ${work}/${suffix} -DLANGUAGE=${language}
      -DEXAMPLE=${work}/example.${suffix} -DCMAKE_PREFIX_PATH=${work}/prefix)
  run(${CMAKE_COMMAND} --build ${work}/${suffix})
  run(${work}/${suffix}/example)
  if(NOT output MATCHES "${expected}")
    message(FATAL_ERROR "The ${language} example printed \"${output}\"; expected ${expected}")
  endif()
endfunction()

run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${work}/prefix)
file(GLOB_RECURSE library ${work}/prefix/libtilewright.so)
check_exports(${library} ${work}/prefix/include/tilewright/tilewright.h)

check_example(CXX cpp "^77 by ")
check_example(C c "^0 15\n$")
run(${work}/c/grouped_fp4)
