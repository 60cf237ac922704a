# The target `tests` builds these; `all` does not, so that a demo need not wait for them.
add_custom_target(tests)

add_test(NAME archs COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/archs.cmake)
add_test(NAME installed COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR}
                                -DWORK=${CMAKE_CURRENT_BINARY_DIR}
                                -P ${CMAKE_CURRENT_SOURCE_DIR}/installed/check.cmake)

find_package(GTest QUIET)
if(NOT GTest_FOUND)
  set(skipped "Skipping the C++ tests: GoogleTest is not installed (libgtest-dev on Debian).")
  add_custom_command(TARGET tests POST_BUILD COMMAND ${CMAKE_COMMAND} -E echo ${skipped} VERBATIM)
  add_test(NAME needs_googletest COMMAND ${CMAKE_COMMAND} -E echo ${skipped})  # for the summary
  set_property(TEST needs_googletest PROPERTY SKIP_REGULAR_EXPRESSION Skipping)
  return()
endif()

function(tilewright_add_tests folder)
  set(name ${folder}_tests)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name} EXCLUDE_FROM_ALL ${sources})
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PRIVATE ${ARGN} GTest::gtest_main)
  target_compile_options(${name} PRIVATE ${TILEWRIGHT_WARNINGS} $<$<CONFIG:Release>:-O1>)  # sooner
  set_target_properties(${name} PROPERTIES INSTALL_RPATH "$ORIGIN/../tilewright")
  install(TARGETS ${name} DESTINATION bin COMPONENT tests EXCLUDE_FROM_ALL)
  add_dependencies(tests ${name})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  # Some tests run out of memory on purpose.
  set_property(TEST ${name} PROPERTY ENVIRONMENT ASAN_OPTIONS=allocator_may_return_null=1)
endfunction()

# From an archive the linker takes only what a test uses, and so not a second copy of the kernels.
add_library(tilewright_archive STATIC EXCLUDE_FROM_ALL)
target_link_libraries(tilewright_archive PUBLIC ${TILEWRIGHT_OBJECTS})

tilewright_add_tests(api tilewright)
tilewright_add_tests(internal tilewright_archive)
