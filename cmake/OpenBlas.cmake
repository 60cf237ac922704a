# Defines the target tilewright_blas. For the wheel's OpenBLAS it also sets TILEWRIGHT_BLAS_FILES and
# TILEWRIGHT_BLAS_NOTICES, which are installed with our library.
add_library(tilewright_blas INTERFACE)

if(TILEWRIGHT_BLAS STREQUAL "wheel")
  if(NOT TARGET Python::Interpreter)
    find_package(Python REQUIRED COMPONENTS Interpreter)
  endif()
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import scipy_openblas32 as blas; print(blas.get_lib_dir())"
    OUTPUT_VARIABLE blas_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB TILEWRIGHT_BLAS_FILES "${blas_folder}/*.so*")
  file(GLOB_RECURSE TILEWRIGHT_BLAS_NOTICES "${blas_folder}/../../scipy_openblas32-*/LICENSE*")
  target_link_libraries(tilewright_blas INTERFACE "${blas_folder}/libscipy_openblas.so")
  target_compile_definitions(tilewright_blas INTERFACE TILEWRIGHT_SCIPY_OPENBLAS)
elseif(TILEWRIGHT_BLAS STREQUAL "system")
  find_library(TILEWRIGHT_OPENBLAS_LIBRARY openblas)
  if(NOT TILEWRIGHT_OPENBLAS_LIBRARY)
    message(FATAL_ERROR "OpenBLAS was not found. Install it (libopenblas-dev on Debian), or "
                        "`pip install scipy-openblas32` and pass -DTILEWRIGHT_BLAS=wheel.")
  endif()
  target_link_libraries(tilewright_blas INTERFACE "${TILEWRIGHT_OPENBLAS_LIBRARY}")
else()
  message(FATAL_ERROR "TILEWRIGHT_BLAS is \"${TILEWRIGHT_BLAS}\"; expected system or wheel.")
endif()
