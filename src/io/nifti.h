/* The header of a single-file NIfTI image, through libnifti2. The voxels do not pass through the library, which would
 * replace NaN by 0. */
#pragma once

#include "core/shape.h"
#include "io/file.h"

enum { NIFTI_MAX_RANK = 7, NIFTI_ENCODED_BYTES = 352 };

typedef struct {
    int code;            /* of the coordinate system; 0 if there is no transform */
    double affine[4][4]; /* from 0-based voxel indices to coordinates */
} NiftiTransform;

typedef struct {
    int rank, datatype, space_unit, time_unit; /* the last three are the format's codes */
    int64_t sizes[NIFTI_MAX_RANK], voxel_offset;
    double spacing[NIFTI_MAX_RANK], time_offset, slope, intercept;
    bool big_endian;
    NiftiTransform qform, sform;
} NiftiHeader;

/* Reads version 1 or 2. */
bool nifti_decode_header(Bytes bytes, NiftiHeader *header, Error *error);

/* Writes version 1, little-endian and unscaled. A qform cannot hold shear, and replaces the spacing of the first three
 * axes. */
bool nifti_encode_header(const NiftiHeader *header, char bytes[NIFTI_ENCODED_BYTES], Error *error);
