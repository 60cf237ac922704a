# The headers, the library and what find_package(tilewright) needs.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(tilewrightConfigVersion.cmake COMPATIBILITY SameMajorVersion)

# Each keyword names a folder, but OPTIONS, which go to every install().
function(tilewright_install layout)
  cmake_parse_arguments(PARSE_ARGV 1 to "" "LIBRARIES;HEADERS;CONFIG;NOTICES" OPTIONS)
  install(TARGETS tilewright EXPORT ${layout} LIBRARY DESTINATION ${to_LIBRARIES} ${to_OPTIONS}
          INCLUDES DESTINATION ${to_HEADERS})
  install(DIRECTORY include/tilewright DESTINATION ${to_HEADERS} ${to_OPTIONS})
  install(EXPORT ${layout} NAMESPACE tilewright:: FILE tilewrightConfig.cmake
          DESTINATION ${to_CONFIG} ${to_OPTIONS})
  install(FILES ${PROJECT_BINARY_DIR}/tilewrightConfigVersion.cmake
          DESTINATION ${to_CONFIG} ${to_OPTIONS})
  if(TILEWRIGHT_BLAS_FILES)
    install(PROGRAMS ${TILEWRIGHT_BLAS_FILES} DESTINATION ${to_LIBRARIES} ${to_OPTIONS})
    install(FILES ${TILEWRIGHT_BLAS_NOTICES} DESTINATION ${to_NOTICES}/openblas ${to_OPTIONS})
  endif()
  if(TILEWRIGHT_CUTLASS)
    file(GLOB_RECURSE notices "${TILEWRIGHT_CUTLASS}/../../../nvidia_cutlass-*/LICENSE*")
    install(FILES ${notices} DESTINATION ${to_NOTICES}/cutlass ${to_OPTIONS})
  endif()
endfunction()

tilewright_install(tilewright LIBRARIES ${CMAKE_INSTALL_LIBDIR} HEADERS ${CMAKE_INSTALL_INCLUDEDIR}
                   CONFIG ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright NOTICES ${CMAKE_INSTALL_DOCDIR})
