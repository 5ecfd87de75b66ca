#include "io/nifti.h"

#include <nifti2_io.h>

enum { EXTENSION_FLAG_BYTES = 4, VERSION_1_MAX_SIZE = 32767 };

static bool is_valid_rank(int64_t rank) {
    return rank >= 1 && rank <= NIFTI_MAX_RANK;
}

static bool has_known_size(int datatype) {
    int value_bytes, swap_bytes;
    nifti_datatype_sizes(datatype, &value_bytes, &swap_bytes);
    return value_bytes > 0;
}

/* The library prints to stderr for an invalid header, and repairs its sizes, so it gets only valid ones. */
static nifti_image *convert_version_1(Bytes bytes, bool big_endian) {
    nifti_1_header header;
    memcpy(&header, bytes.data, sizeof header);
    if (big_endian)
        nifti_swap_as_nifti1(&header);
    bool is_valid = is_valid_rank(header.dim[0]) && nifti_hdr1_looks_good(&header) && has_known_size(header.datatype) &&
                    header.vox_offset >= 0 && header.vox_offset < (float)INT_MAX;
    return is_valid ? nifti_convert_n1hdr2nim(header, NULL) : NULL;
}

static nifti_image *convert_version_2(Bytes bytes, bool big_endian) {
    nifti_2_header header;
    memcpy(&header, bytes.data, sizeof header);
    if (big_endian)
        nifti_swap_as_nifti2(&header);
    bool is_valid = is_valid_rank(header.dim[0]) && nifti_hdr2_looks_good(&header) && has_known_size(header.datatype);
    return is_valid ? nifti_convert_n2hdr2nim(header, NULL) : NULL;
}

static bool has_magic(Bytes bytes, size_t header_size, size_t offset, const char magic[4]) {
    return bytes.size >= header_size && memcmp((const char *)bytes.data + offset, magic, 4) == 0;
}

bool nifti_decode_header(Bytes bytes, NiftiHeader *header, Error *error) {
    bool is_version_1 = has_magic(bytes, sizeof(nifti_1_header), offsetof(nifti_1_header, magic), "n+1");
    if (!is_version_1 && !has_magic(bytes, sizeof(nifti_2_header), offsetof(nifti_2_header, magic), "n+2"))
        return fail(error, "it is not a single-file NIfTI image, or is cut short");
    bool big_endian = *(const char *)bytes.data == 0; /* the file starts with the header's size */
    nifti_set_debug_level(0);
    nifti_image *image = (is_version_1 ? convert_version_1 : convert_version_2)(bytes, big_endian);
    if (!image)
        return fail(error, "its header has an invalid size, offset or data type");
    int64_t header_size = is_version_1 ? sizeof(nifti_1_header) : sizeof(nifti_2_header);
    *header = (NiftiHeader){(int)image->ndim,
                            image->datatype,
                            image->xyz_units,
                            image->time_units,
                            .voxel_offset = max64(image->iname_offset, header_size + EXTENSION_FLAG_BYTES),
                            .time_offset = image->toffset,
                            .slope = image->scl_slope,
                            .intercept = image->scl_inter,
                            .big_endian = big_endian,
                            .qform.code = image->qform_code,
                            .sform.code = image->sform_code};
    memcpy(header->sizes, image->dim + 1, sizeof header->sizes);
    memcpy(header->spacing, image->pixdim + 1, sizeof header->spacing);
    memcpy(header->qform.affine, image->qto_xyz.m, sizeof header->qform.affine);
    memcpy(header->sform.affine, image->sto_xyz.m, sizeof header->sform.affine);
    nifti_image_free(image);
    return true;
}

static void set_qform(const NiftiTransform *qform, nifti_1_header *out) {
    nifti_dmat44 matrix;
    memcpy(matrix.m, qform->affine, sizeof matrix.m);
    double q[10];
    nifti_dmat44_to_quatern(matrix, &q[0], &q[1], &q[2], &q[3], &q[4], &q[5], &q[6], &q[7], &q[8], &q[9]);
    float *fields[] = {&out->quatern_b, &out->quatern_c, &out->quatern_d, &out->qoffset_x, &out->qoffset_y,
                       &out->qoffset_z, &out->pixdim[1], &out->pixdim[2], &out->pixdim[3], &out->pixdim[0]};
    for (int i = 0; i < LENGTH(fields); i++)
        *fields[i] = (float)q[i];
    out->qform_code = (short)qform->code;
}

bool nifti_encode_header(const NiftiHeader *header, char bytes[NIFTI_ENCODED_BYTES], Error *error) {
    int value_bytes, swap_bytes;
    nifti_datatype_sizes(header->datatype, &value_bytes, &swap_bytes);
    nifti_1_header out = {sizeof out,
                          .dim = {(short)header->rank},
                          .datatype = (short)header->datatype,
                          .bitpix = (short)(8 * value_bytes),
                          .pixdim = {1},
                          .vox_offset = NIFTI_ENCODED_BYTES,
                          .scl_slope = 1,
                          .xyzt_units = (char)SPACE_TIME_TO_XYZT(header->space_unit, header->time_unit),
                          .toffset = (float)header->time_offset,
                          .sform_code = (short)header->sform.code,
                          .magic = "n+1"};
    for (int axis = 0; axis < NIFTI_MAX_RANK; axis++) {
        if (header->sizes[axis] > VERSION_1_MAX_SIZE)
            return fail(error, "axis %d has %" PRId64 " elements, expected at most %d", axis + 1, header->sizes[axis],
                        VERSION_1_MAX_SIZE);
        out.dim[axis + 1] = (short)header->sizes[axis];
        out.pixdim[axis + 1] = (float)header->spacing[axis];
    }
    float *rows[] = {out.srow_x, out.srow_y, out.srow_z};
    for (int i = 0; header->sform.code && i < 12; i++)
        rows[i / 4][i % 4] = (float)header->sform.affine[i / 4][i % 4];
    if (header->qform.code)
        set_qform(&header->qform, &out);
    memset(bytes, 0, NIFTI_ENCODED_BYTES);
    memcpy(bytes, &out, sizeof out);
    return true;
}
