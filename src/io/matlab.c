#include "io/matlab.h"

#include "io/elements.h"
#include "io/isolate.h"
#include "io/matlab_hdf5.h"

#include <hdf5.h>
#include <stdio.h>
#include <string.h>

enum { MAX_SPARSE_ELEMENTS = 1 << 24 };

/* matio reports corruption only to a global log, and continues. This is its first error. */
static Error last_error;

static void on_message(int level, const char *message) {
    if (level <= MATIO_LOG_LEVEL_CRITICAL && !last_error.text[0])
        fail(&last_error, "bad MATLAB file: %.*s", (int)strcspn(message, "\n"), message);
}

bool matlab_enter_field(const char **member, const char *name) {
    if (!*member || !**member) {
        *member = NULL;
        return true;
    }
    size_t length = strcspn(*member, ".");
    if (length != strlen(name) || strncmp(*member, name, length) != 0)
        return false;
    *member += length + ((*member)[length] == '.');
    return true;
}

bool matlab_enter_index(const char **member, size_t index) {
    char name[24];
    snprintf(name, sizeof name, "%zu", index + 1);
    return matlab_enter_field(member, name);
}

double matlab_count_elements(const matvar_t *variable) {
    double count = variable->dims && variable->rank > 0 ? 1 : 0;
    for (int axis = 0; variable->dims && axis < variable->rank; axis++)
        count *= (double)variable->dims[axis];
    return count;
}

matvar_t **matlab_get_children(const matvar_t *variable, size_t *count) {
    bool is_container = variable->data && (variable->class_type == MAT_C_STRUCT || variable->class_type == MAT_C_CELL);
    *count = is_container ? variable->nbytes / sizeof(matvar_t *) : 0;
    return is_container ? variable->data : NULL;
}

bool matlab_is_numeric(const matvar_t *variable) {
    return variable->class_type >= MAT_C_SPARSE && variable->class_type <= MAT_C_UINT64;
}

/* Subtracts the elements that a variable declares from what the file could hold, at a byte each. */
static bool check_declared_size(const matvar_t *variable, int depth, double *remaining_elements, Error *error) {
    if (depth > MATLAB_MAX_DEPTH)
        return fail(error, "its structs or cells are nested more than %d deep", MATLAB_MAX_DEPTH);
    bool stored = variable->class_type != MAT_C_SPARSE && variable->class_type <= MAT_C_UINT64;
    *remaining_elements -= stored ? matlab_count_elements(variable) : 0;
    if (*remaining_elements < 0)
        return fail(error, "it claims %.0f elements, which a file of its size cannot hold",
                    matlab_count_elements(variable));
    size_t count;
    matvar_t **children = matlab_get_children(variable, &count);
    for (size_t i = 0; i < count; i++)
        if (children[i] && !check_declared_size(children[i], depth + 1, remaining_elements, error))
            return false;
    return true;
}

static bool read_values(mat_t *file, matvar_t *variable, Error *error) {
    bool compressed = variable->compression != MAT_COMPRESSION_NONE;
    double remaining_elements = get_file_size(Mat_GetFilename(file)) * (compressed ? DEFLATE_RATIO : 1);
    if (!check_declared_size(variable, 0, &remaining_elements, error))
        return false;
    if (variable->class_type > MAT_C_UINT64 || variable->class_type == MAT_C_OBJECT)
        return true; /* functions and objects are not read */
    return Mat_VarReadDataAll(file, variable) == 0 || last_error.text[0] || fail(error, "a variable is damaged");
}

/* Moves a variable into a new field of `variables`, or frees it. The unnamed one is the workspace of MATLAB's objects.
 */
static bool add_variable(mat_t *file, matvar_t *variable, const char *member, matvar_t *variables, Error *error) {
    bool is_named = variable->name && variable->name[0];
    bool is_selected = is_named && matlab_enter_field(&member, variable->name);
    bool is_valid =
        !is_named || Mat_VarAddStructField(variables, variable->name) == 0 || fail(error, "not enough memory");
    is_valid = is_valid && (!is_selected || read_values(file, variable, error));
    if (is_valid && is_selected)
        Mat_VarSetStructFieldByIndex(variables, Mat_VarGetNumberOfFields(variables) - 1, 0, variable);
    else
        Mat_VarFree(variable);
    return is_valid;
}

static matvar_t *read_variables(const char *path, const char *member, Error *error) {
    if (H5Fis_hdf5(path) > 0)
        return matlab_read_hdf5(path, member, get_file_size(path) * DEFLATE_RATIO, error);
    mat_t *file = Mat_Open(path, MAT_ACC_RDONLY);
    if (!file) {
        fail(error, "it is not a MATLAB file, or is damaged");
        return NULL;
    }
    last_error.text[0] = 0;
    matvar_t *variables = Mat_VarCreateStruct(NULL, 2, (size_t[]){1, 1}, NULL, 0), *variable;
    bool is_valid = true;
    while (is_valid && !last_error.text[0] && (variable = Mat_VarReadNextInfo(file)))
        is_valid = add_variable(file, variable, member, variables, error);
    Mat_Close(file);
    if (is_valid && (!last_error.text[0] || fail(error, "%s", last_error.text)))
        return variables;
    Mat_VarFree(variables);
    return NULL;
}

static bool try_reading(const char *path, const void *member, Error *error) {
    matvar_t *variables = read_variables(path, member, error);
    bool is_read = variables != NULL;
    Mat_VarFree(variables);
    return is_read;
}

/* This process reads only what a child process has read first. */
matvar_t *matlab_read(const char *path, const char *member, Error *error) {
    Mat_LogInitFunc("bgi", (void *)on_message); /* the message is const in matio 1.5.28, but not in 1.5.23 */
    return isolate_read(try_reading, path, member, error) ? read_variables(path, member, error) : NULL;
}

static NumberType get_stored_type(enum matio_types type) {
    switch (type) {
    case MAT_T_DOUBLE:
    case MAT_T_SINGLE:
        return (NumberType){NUMBER_FLOAT, (int)Mat_SizeOf(type), false};
    case MAT_T_INT8:
    case MAT_T_INT16:
    case MAT_T_INT32:
    case MAT_T_INT64:
        return (NumberType){NUMBER_SIGNED, (int)Mat_SizeOf(type), false};
    default:
        return (NumberType){NUMBER_UNSIGNED, (int)Mat_SizeOf(type), false};
    }
}

static bool read_shape(const matvar_t *variable, Shape *shape, Error *error) {
    if (variable->rank < 1 || variable->rank > MAX_RANK || !variable->dims)
        return fail(error, "it has %d axes, and the limit is %d", variable->rank, MAX_RANK);
    shape->rank = variable->rank;
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dim[axis] = (int64_t)variable->dims[axis];
    return shape_check(shape, error);
}

static const void *get_part(const matvar_t *variable, const void *data, bool imaginary) {
    const mat_complex_split_t *parts = data;
    return data && variable->isComplex ? (imaginary ? parts->Im : parts->Re) : data;
}

/* Compressed sparse columns: jc holds where each column starts in the row numbers ir and in the values. */
static bool scatter_sparse(const matvar_t *variable, bool imaginary, Tensor *full) {
    const mat_sparse_t *sparse = variable->data;
    int64_t rows = full->shape.dim[0], columns = full->shape.dim[1];
    NumberType type = get_stored_type(variable->data_type);
    if (!sparse || full->shape.rank != 2 || !sparse->jc || sparse->njc != columns + 1 ||
        !number_type_is_supported(type))
        return false;
    const char *values = get_part(variable, sparse->data, imaginary);
    memset(full->data, 0, tensor_bytes(full));
    for (int64_t column = 0; column < columns; column++)
        for (size_t i = sparse->jc[column]; i < sparse->jc[column + 1]; i++) {
            if (!values || !sparse->ir || i >= sparse->nir || i >= sparse->ndata || sparse->ir[i] >= rows)
                return false;
            elements_decode(values + i * (size_t)type.size, type, 1, full, sparse->ir[i] * columns + column, 1);
        }
    return true;
}

static Tensor *densify_sparse(const matvar_t *variable, const Shape *shape, bool imaginary, Error *error) {
    if (shape_count(shape) > MAX_SPARSE_ELEMENTS) {
        fail(error, "its sparse matrix of %s is past the limit of 2^24 elements in full", shape_text(shape).text);
        return NULL;
    }
    Tensor *full = tensor_new(shape, FLOAT64, error);
    if (!full || scatter_sparse(variable, imaginary, full))
        return full;
    tensor_release(full);
    fail(error, "its sparse matrix is damaged");
    return NULL;
}

Tensor *matlab_create_tensor(const matvar_t *variable, bool imaginary, Error *error) {
    Shape shape = {0};
    if (!read_shape(variable, &shape, error))
        return NULL;
    const void *data = get_part(variable, variable->data, imaginary);
    Bytes bytes = {data, data ? variable->nbytes : 0};
    Tensor *tensor = variable->class_type == MAT_C_SPARSE
                         ? densify_sparse(variable, &shape, imaginary, error)
                         : elements_read(bytes, get_stored_type(variable->data_type), &shape, true, error);
    if (tensor && shape.rank == 2 && min64(shape.dim[0], shape.dim[1]) == 1)
        tensor->shape = SHAPE(shape_count(&shape));
    return tensor;
}
