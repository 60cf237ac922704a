# A user's project, with LANGUAGE, C or CXX, as its only language. EXAMPLE is its program.
cmake_minimum_required(VERSION 3.16)
project(uses_tilewright LANGUAGES ${LANGUAGE})

find_package(tilewright 0.1 REQUIRED)
add_compile_options($<$<COMPILE_LANGUAGE:C>:-std=c99> -pedantic -Wall -Wextra -Werror)

add_executable(example ${EXAMPLE})
target_link_libraries(example PRIVATE tilewright::tilewright)

if(LANGUAGE STREQUAL "C")
  add_executable(grouped_fp4 ../../../examples/grouped_fp4.c)
  target_link_libraries(grouped_fp4 PRIVATE tilewright::tilewright m)
endif()
