// The AVX2 reader of every format. It is for x86-64 alone.
#pragma once

#include "formats/fp8/cpu/reader.hpp"
#include "formats/int4/cpu/reader.hpp"
#include "formats/mxfp4/cpu/reader.hpp"
#include "formats/nvfp4/cpu/reader.hpp"
