/* In version 7.3 an array is a dataset with reversed axes and its class in the attribute MATLAB_class. A cell array is
 * a dataset of references, a struct is a group, and a struct array is a group of datasets of references.
 *
 * matio's own reader cannot skip a field, stops at a function handle, and misreads the class names and structs that
 * h5py and hdf5storage write. This one builds the same matvar_t tree. */
#include "io/matlab_hdf5.h"

#include <hdf5.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAME_BYTES = 256 };

typedef struct {
    double remaining_elements;
    int depth;
    Error *error;
} Reader;

static bool read_object(Reader *reader, hid_t object, const char *member, matvar_t **variable);

static bool fail_damaged(Reader *reader) {
    return fail(reader->error, "a variable is damaged, or uses a compression that HDF5 lacks");
}

/* Returns zeroed memory, or NULL if the file is too small to hold `count` more elements. */
static void *allocate_elements(Reader *reader, double count, size_t element_size) {
    reader->remaining_elements -= count;
    if (reader->remaining_elements < 0) {
        fail(reader->error, "it claims %.0f elements, which a file of its size cannot hold", count);
        return NULL;
    }
    void *elements = calloc((size_t)count + 1, element_size);
    if (!elements)
        fail(reader->error, "not enough memory for %.0f elements", count);
    return elements;
}

/* Writes "" where the attribute is absent. */
static void read_class_name(hid_t object, char name[MAX_NAME_BYTES]) {
    memset(name, 0, MAX_NAME_BYTES);
    hid_t attribute = H5Aopen(object, "MATLAB_class", H5P_DEFAULT), type = H5Aget_type(attribute);
    char *text = NULL;
    if (H5Tis_variable_str(type) > 0 && H5Aget_storage_size(attribute) <= 16 && H5Aread(attribute, type, &text) >= 0)
        strncpy(name, text ? text : "", MAX_NAME_BYTES - 1);
    else if (H5Tget_class(type) == H5T_STRING && H5Aget_storage_size(attribute) < MAX_NAME_BYTES / 2)
        H5Aread(attribute, type, name);
    H5free_memory(text);
    H5Tclose(type);
    H5Aclose(attribute);
}

/* Returns 0 where the attribute is absent or not one integer. */
static uint64_t read_integer_attribute(hid_t object, const char *name) {
    uint64_t value = 0;
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT), space = H5Aget_space(attribute);
    if (H5Sget_simple_extent_npoints(space) == 1)
        H5Aread(attribute, H5T_NATIVE_UINT64, &value);
    H5Sclose(space);
    H5Aclose(attribute);
    return value;
}

static H5T_class_t get_type_class(hid_t dataset, size_t *size) {
    hid_t type = H5Dget_type(dataset);
    H5T_class_t type_class = H5Tget_class(type);
    *size = H5Tget_size(type);
    H5Tclose(type);
    return type_class;
}

/* Writes the sizes in MATLAB's order, padded to two axes, and returns the rank. */
static int read_dimensions(hid_t dataset, size_t dimensions[H5S_MAX_RANK], double *count) {
    hsize_t stored[H5S_MAX_RANK];
    hid_t space = H5Dget_space(dataset);
    int stored_rank = H5Sget_simple_extent_dims(space, stored, NULL), rank = (int)max64(stored_rank, 2);
    H5Sclose(space);
    *count = 1;
    for (int axis = 0; axis < rank; axis++) {
        dimensions[axis] = axis < stored_rank ? stored[stored_rank - 1 - axis] : 1;
        *count *= (double)dimensions[axis];
    }
    return rank;
}

/* Reads a whole dataset into `*elements`, which the caller frees even on failure. `field` selects part of a compound.
 */
static bool read_elements(Reader *reader, hid_t dataset, hid_t type, const char *field, void **elements,
                          size_t *count) {
    size_t dimensions[H5S_MAX_RANK];
    double declared_count;
    read_dimensions(dataset, dimensions, &declared_count);
    *elements = allocate_elements(reader, declared_count, H5Tget_size(type));
    if (!*elements)
        return false;
    *count = (size_t)declared_count;
    hid_t memory_type = field ? H5Tcreate(H5T_COMPOUND, H5Tget_size(type)) : H5Tcopy(type);
    hid_t stored_type = H5Dget_type(dataset);
    bool has_type =
        !field || (H5Tget_member_index(stored_type, field) >= 0 && H5Tinsert(memory_type, field, 0, type) >= 0);
    bool is_read = has_type && H5Dread(dataset, memory_type, H5S_ALL, H5S_ALL, H5P_DEFAULT, *elements) >= 0;
    H5Tclose(stored_type);
    H5Tclose(memory_type);
    return is_read || fail_damaged(reader);
}

/* Reads real or complex values into `*data`, in the layout that Mat_VarFree releases for `variable`. */
static bool read_values(Reader *reader, hid_t dataset, matvar_t *variable, void **data, size_t *count) {
    size_t stored_size;
    H5T_class_t type_class = get_type_class(dataset, &stored_size);
    variable->isComplex = type_class == H5T_COMPOUND;
    bool is_single = variable->class_type == MAT_C_SINGLE || (type_class == H5T_FLOAT && stored_size <= 4);
    variable->data_type = is_single ? MAT_T_SINGLE : MAT_T_DOUBLE;
    hid_t type = is_single ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE;
    if (!variable->isComplex)
        return read_elements(reader, dataset, type, NULL, data, count);
    mat_complex_split_t *parts = *data = allocate_elements(reader, 0, sizeof *parts);
    return parts && read_elements(reader, dataset, type, "real", &parts->Re, count) &&
           read_elements(reader, dataset, type, "imag", &parts->Im, count);
}

static bool create_variable(Reader *reader, enum matio_classes class_type, int rank, const size_t *dimensions,
                            matvar_t **variable) {
    *variable = Mat_VarCalloc();
    if (!*variable || !((*variable)->dims = calloc((size_t)rank, sizeof *dimensions)))
        return fail(reader->error, "not enough memory");
    memcpy((*variable)->dims, dimensions, (size_t)rank * sizeof *dimensions);
    (*variable)->rank = rank;
    (*variable)->class_type = class_type;
    return true;
}

static bool read_reference(Reader *reader, hid_t dataset, hobj_ref_t *reference, const char *member,
                           matvar_t **variable) {
    hid_t object = H5Rdereference2(dataset, H5P_DEFAULT, H5R_OBJECT, reference);
    bool is_read = read_object(reader, object, member, variable);
    H5Oclose(object);
    return is_read;
}

static bool read_cells(Reader *reader, hid_t dataset, const char *member, matvar_t *variable) {
    void *references = NULL;
    size_t count = 0;
    bool is_read = read_elements(reader, dataset, H5T_STD_REF_OBJ, NULL, &references, &count) &&
                   (variable->data = allocate_elements(reader, (double)count, sizeof(matvar_t *)));
    variable->data_type = MAT_T_CELL;
    variable->data_size = sizeof(matvar_t *);
    variable->nbytes = is_read ? count * sizeof(matvar_t *) : 0;
    for (size_t i = 0; is_read && i < count; i++) {
        const char *inner = member;
        if (matlab_enter_index(&inner, i))
            is_read =
                read_reference(reader, dataset, (hobj_ref_t *)references + i, inner, (matvar_t **)variable->data + i);
    }
    free(references);
    return is_read;
}

static bool read_dataset(Reader *reader, hid_t dataset, const char *class_name, const char *member,
                         matvar_t **variable) {
    size_t dimensions[H5S_MAX_RANK], stored_size, count = 0;
    double declared_count;
    int rank = read_dimensions(dataset, dimensions, &declared_count);
    H5T_class_t type_class = get_type_class(dataset, &stored_size);
    enum matio_classes class_type = type_class == H5T_REFERENCE         ? MAT_C_CELL
                                    : type_class == H5T_STRING          ? MAT_C_OBJECT
                                    : strcmp(class_name, "char") == 0   ? MAT_C_CHAR
                                    : strcmp(class_name, "single") == 0 ? MAT_C_SINGLE
                                                                        : MAT_C_DOUBLE;
    if (read_integer_attribute(dataset, "MATLAB_empty")) /* the dataset holds the sizes */
        return create_variable(reader, class_type, 2, (size_t[]){0, 0}, variable);
    if (!create_variable(reader, class_type, rank, dimensions, variable))
        return false;
    if (class_type == MAT_C_CELL || class_type == MAT_C_OBJECT)
        return class_type == MAT_C_OBJECT || read_cells(reader, dataset, member, *variable);
    bool is_read = read_values(reader, dataset, *variable, &(*variable)->data, &count);
    (*variable)->nbytes = count * Mat_SizeOf((*variable)->data_type);
    return is_read;
}

/* The group has the datasets jc, ir and data. A matrix of zeros has only jc. */
static bool read_sparse(Reader *reader, hid_t group, matvar_t **variable) {
    size_t row_count = read_integer_attribute(group, "MATLAB_sparse"), counts[3] = {0};
    if (!create_variable(reader, MAT_C_SPARSE, 2, (size_t[]){row_count, 0}, variable))
        return false;
    (*variable)->data_type = MAT_T_DOUBLE;
    mat_sparse_t *sparse = (*variable)->data = allocate_elements(reader, 0, sizeof *sparse);
    if (!sparse)
        return false;
    hid_t starts = H5Dopen2(group, "jc", H5P_DEFAULT), rows = H5Dopen2(group, "ir", H5P_DEFAULT);
    hid_t values = H5Dopen2(group, "data", H5P_DEFAULT);
    void *start_data = NULL, *row_data = NULL;
    bool is_read = read_elements(reader, starts, H5T_NATIVE_UINT32, NULL, &start_data, &counts[0]) &&
                   (values < 0 || (read_elements(reader, rows, H5T_NATIVE_UINT32, NULL, &row_data, &counts[1]) &&
                                   read_values(reader, values, *variable, &sparse->data, &counts[2])));
    sparse->jc = start_data;
    sparse->ir = row_data;
    sparse->njc = (mat_uint32_t)counts[0];
    sparse->nir = (mat_uint32_t)counts[1];
    sparse->ndata = (mat_uint32_t)counts[2];
    (*variable)->dims[1] = counts[0] > 0 ? counts[0] - 1 : 0;
    H5Dclose(starts);
    H5Dclose(rows);
    H5Dclose(values);
    return is_read;
}

/* The element count of a struct array, whose fields are references without a class; 0 for the field of one struct. */
static size_t count_struct_elements(hid_t field) {
    size_t dimensions[H5S_MAX_RANK], stored_size;
    double count = 0;
    if (H5Aexists(field, "MATLAB_class") == 0 && get_type_class(field, &stored_size) == H5T_REFERENCE)
        read_dimensions(field, dimensions, &count);
    return count < INT32_MAX ? (size_t)count : INT32_MAX;
}

/* Reads the last field of `variable`, in each of its elements. */
static bool read_field(Reader *reader, hid_t field, const char *name, const char *member, matvar_t *variable) {
    size_t count = count_struct_elements(field), field_index = Mat_VarGetNumberOfFields(variable) - 1;
    void *references = NULL;
    bool is_read = count == 0 || read_elements(reader, field, H5T_STD_REF_OBJ, NULL, &references, &count);
    is_read = is_read && ((count > 0 ? count : 1) == variable->dims[0] || fail_damaged(reader));
    for (size_t i = 0; is_read && i < variable->dims[0]; i++) {
        const char *inner = member;
        matvar_t *value = NULL;
        if ((count <= 1 || matlab_enter_index(&inner, i)) && matlab_enter_field(&inner, name))
            is_read = references ? read_reference(reader, field, (hobj_ref_t *)references + i, inner, &value)
                                 : read_object(reader, field, inner, &value);
        if (value)
            Mat_VarSetStructFieldByIndex(variable, field_index, i, value);
    }
    free(references);
    return is_read;
}

static bool read_struct(Reader *reader, hid_t group, const char *member, matvar_t **variable) {
    H5G_info_t group_info;
    bool is_read = H5Gget_info(group, &group_info) >= 0 || fail_damaged(reader);
    for (hsize_t i = 0; is_read && i < group_info.nlinks; i++) {
        char name[MAX_NAME_BYTES];
        if (H5Lget_name_by_idx(group, ".", H5_INDEX_NAME, H5_ITER_INC, i, name, sizeof name, H5P_DEFAULT) < 0)
            return fail_damaged(reader);
        if (name[0] == '#') /* #refs# and #subsystem# hold the targets of references */
            continue;
        hid_t field = H5Oopen(group, name, H5P_DEFAULT);
        size_t count = *variable ? (*variable)->dims[0] : (size_t)max64((int64_t)count_struct_elements(field), 1);
        if (!*variable)
            *variable = Mat_VarCreateStruct(NULL, 2, (size_t[]){count, 1}, NULL, 0);
        is_read = ((double)count <= reader->remaining_elements && Mat_VarAddStructField(*variable, name) == 0) ||
                  fail_damaged(reader);
        is_read = is_read && read_field(reader, field, name, member, *variable);
        H5Oclose(field);
    }
    return is_read && (*variable || create_variable(reader, MAT_C_DOUBLE, 2, (size_t[]){0, 0}, variable));
}

/* The caller frees `*variable`, even on failure. */
static bool read_object(Reader *reader, hid_t object, const char *member, matvar_t **variable) {
    if (object < 0)
        return fail_damaged(reader);
    if (reader->depth == MATLAB_MAX_DEPTH)
        return fail(reader->error, "its structs or cells are nested more than %d deep", MATLAB_MAX_DEPTH);
    char class_name[MAX_NAME_BYTES];
    read_class_name(object, class_name);
    if (H5Aexists(object, "MATLAB_object_decode") > 0 || strcmp(class_name, "function_handle") == 0)
        return create_variable(reader, MAT_C_OBJECT, 2, (size_t[]){1, 1}, variable);
    reader->depth++;
    bool is_read = H5Iget_type(object) == H5I_DATASET       ? read_dataset(reader, object, class_name, member, variable)
                   : H5Aexists(object, "MATLAB_sparse") > 0 ? read_sparse(reader, object, variable)
                                                            : read_struct(reader, object, member, variable);
    reader->depth--;
    return is_read;
}

matvar_t *matlab_read_hdf5(const char *path, const char *member, double max_elements, Error *error) {
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    hid_t file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    matvar_t *variables = NULL;
    bool is_read = file < 0 ? fail(error, "it is not a MATLAB file, or is damaged")
                            : read_struct(&(Reader){max_elements, 0, error}, file, member, &variables);
    H5Fclose(file);
    if (is_read)
        return variables;
    Mat_VarFree(variables);
    return NULL;
}
