# Checks what an installed library exports, and builds and runs the manual's C and C++ programs
# against it, in the folder WORK. It installs the build in BUILD, or takes a wheel's PACKAGE.
cmake_minimum_required(VERSION 3.28)
set(work ${WORK}/installed)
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

function(check_exports library headers)
  execute_process(COMMAND nm --dynamic --defined-only --demangle ${library}
                  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  # Every public C++ name is directly in our namespace, or is a member of a class there.
  set(cxx "([a-z ]+ for )?tilewright::([A-Z][A-Za-z0-9]*::)?[^:( \n]+(:cxx11])?[(@]")
  string(REGEX REPLACE "[0-9a-f]+ . (tw_|TILEWRIGHT_|${cxx})[^\n]*\n" "" foreign "${symbols}")
  expect_none("The library exports symbols that are not its API" "${foreign}")

  string(REGEX MATCHALL " tw_[a-z0-9_]+" exported "${symbols}")
  file(GLOB parts ${headers}/c/*.h)
  set(declared "")
  foreach(part IN LISTS parts)
    file(STRINGS ${part} lines REGEX "^TW_API ")
    list(APPEND declared ${lines})
  endforeach()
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
      -DEXAMPLE=${work}/example.${suffix} ${where})
  run(${CMAKE_COMMAND} --build ${work}/${suffix})
  run(${work}/${suffix}/example)
  if(NOT output MATCHES "${expected}")
    message(FATAL_ERROR "The ${language} example printed \"${output}\"; expected ${expected}")
  endif()
endfunction()

if(DEFINED PACKAGE)
  cmake_path(GET PACKAGE PARENT_PATH prefix)
  set(where -Dtilewright_DIR=${PACKAGE})
else()
  set(prefix ${work}/prefix)
  set(where -DCMAKE_PREFIX_PATH=${prefix})
  run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${prefix})
endif()
file(GLOB_RECURSE library ${prefix}/libtilewright.so)
check_exports(${library} ${prefix}/include/tilewright)

check_example(CXX cpp "^77 by ")
check_example(C c "^0 15\n$")
run(${work}/c/grouped_fp4)
