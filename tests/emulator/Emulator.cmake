# In place of cmake/Cuda.cmake: the library is built as for sm_80, but the host's compiler takes the
# kernels, and the emulator stands in for the CUDA runtime. Of the toolkit it needs only headers.
find_package(CUDAToolkit 12.5 REQUIRED)
find_path(BOOST_CONTEXT_HEADERS boost/context/fiber.hpp)
find_library(BOOST_CONTEXT_LIBRARY boost_context)
if(NOT BOOST_CONTEXT_HEADERS OR NOT BOOST_CONTEXT_LIBRARY)
  message(FATAL_ERROR "The emulator needs Boost.Context (libboost-context-dev on Debian).")
endif()

set(TILEWRIGHT_WITH_CUDA ON)
set(TILEWRIGHT_BUILT_ARCHS 80)
set(emulator ${CMAKE_CURRENT_LIST_DIR})

file(GLOB emulator_sources CONFIGURE_DEPENDS ${emulator}/src/*.cpp)
add_library(emulator STATIC ${emulator_sources})
target_include_directories(emulator PRIVATE ${emulator}/include include src)
target_include_directories(emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} PRIVATE ${BOOST_CONTEXT_HEADERS})
target_compile_options(emulator PRIVATE ${TILEWRIGHT_WARNINGS} -O3 -g1 -march=native -fno-strict-aliasing)
target_link_libraries(emulator PRIVATE ${BOOST_CONTEXT_LIBRARY})
target_link_options(emulator INTERFACE LINKER:-T,${emulator}/src/shared_memory.ld)

function(tilewright_emulate_kernels target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
  set_property(TARGET ${target} PROPERTY UNITY_BUILD OFF)  # so each file must include what it uses
  target_include_directories(${target} BEFORE PRIVATE ${emulator}/include)
  # Compiling takes longer than the tests do, hence -O1. The next two fuse multiplies with adds, as
  # nvcc does. The emulator handles the sanitizer's reports itself.
  set_property(TARGET ${target} PROPERTY COMPILE_OPTIONS
               -O1 -fexpensive-optimizations -ffp-contract=fast -march=native -g1
               -fsanitize=alignment,bounds -fno-sanitize-recover=all
               -fno-strict-aliasing -fno-math-errno -fdata-sections -Wno-psabi
               -Wa,--no-warn  # GCC gives a template's noinit section the wrong type
               "SHELL:-include emulator/prelude.hpp")
endfunction()

# Once cmake/Library.cmake has made its targets.
function(tilewright_finish_emulator)
  set_property(TARGET tilewright_internal PROPERTY INTERFACE_LINK_LIBRARIES Threads::Threads emulator)
  tilewright_emulate_kernels(tilewright_kernels)
  if(TILEWRIGHT_TESTS)
    find_package(GTest REQUIRED)
    file(GLOB test_sources CONFIGURE_DEPENDS ${emulator}/tests/*.cu)
    add_executable(emulator_tests EXCLUDE_FROM_ALL ${test_sources})
    target_link_libraries(emulator_tests PRIVATE ${TILEWRIGHT_OBJECTS} GTest::gtest_main)
    tilewright_emulate_kernels(emulator_tests)
  endif()
endfunction()
cmake_language(DEFER CALL tilewright_finish_emulator)

# <build>/venv/bin/python imports this build, and the other packages of the Python that built it.
# PYTHONPATH would not do: an editable install of Tilewright takes precedence over it.
if(TILEWRIGHT_PYTHON)
  set(venv ${PROJECT_BINARY_DIR}/venv)
  execute_process(COMMAND ${Python_EXECUTABLE} -m venv --without-pip ${venv}
                  COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB packages ${venv}/lib/*/site-packages)
  file(WRITE ${packages}/emulator.pth "${PROJECT_BINARY_DIR}/python\n${Python_SITELIB}\n")
endif()
