/* The version. CMake and the Python package read it from here. */
#ifndef TILEWRIGHT_VERSION_H
#define TILEWRIGHT_VERSION_H

#define TILEWRIGHT_VERSION "0.2.0"

#endif
