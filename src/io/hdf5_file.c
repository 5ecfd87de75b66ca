#include "io/hdf5_file.h"

#include "io/isolate.h"

#include <hdf5.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A dataset that was never written has only its fill value, and any size. */
enum { MAX_UNSTORED_BYTES = 1 << 26, MAX_NAME_BYTES = 256 };

/* The child exits after one request, so it closes only the handles that grow with the number of datasets. */
typedef struct {
    hid_t id, stored_type, memory_type, space;
    Hdf5Record record;
} Dataset;

static bool write_record(int output, const Hdf5Record *record, const char *name, const char *text, Error *error) {
    return (write(output, record, sizeof *record) == sizeof *record &&
            write(output, name, (size_t)record->name_bytes) == record->name_bytes &&
            (!text || write(output, text, (size_t)record->value_bytes) == record->value_bytes)) ||
           fail(error, "not enough memory");
}

static bool is_number_type(hid_t type) {
    H5T_class_t type_class = H5Tget_class(type);
    return type_class == H5T_FLOAT || type_class == H5T_INTEGER || type_class == H5T_ENUM;
}

static hid_t choose_number_type(hid_t stored_type, DType *dtype) {
    *dtype = H5Tget_class(stored_type) == H5T_FLOAT && H5Tget_size(stored_type) <= 4 ? FLOAT32 : FLOAT64;
    return *dtype == FLOAT32 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE;
}

/* Complex numbers are records of two fields, whose names depend on the writer. */
static hid_t choose_complex_type(hid_t stored_type, DType *dtype) {
    static const char *const fields[][2] = {{"r", "i"}, {"real", "imag"}, {"re", "im"}, {"Re", "Im"}};
    for (int i = 0; i < LENGTH(fields) && H5Tget_nmembers(stored_type) == 2; i++) {
        int real_index = H5Tget_member_index(stored_type, fields[i][0]);
        hid_t part_type = H5Tget_member_type(stored_type, (unsigned)real_index);
        if (H5Tget_member_index(stored_type, fields[i][1]) < 0 || !is_number_type(part_type))
            continue;
        hid_t number_type = choose_number_type(part_type, dtype);
        hid_t type = H5Tcreate(H5T_COMPOUND, 2 * dtype_size(*dtype));
        H5Tinsert(type, fields[i][0], 0, number_type);
        H5Tinsert(type, fields[i][1], dtype_size(*dtype), number_type);
        return type;
    }
    return H5I_INVALID_HID;
}

static Dataset describe_dataset(hid_t id, const char *name) {
    Dataset dataset = {id, H5Dget_type(id), H5I_INVALID_HID, H5Dget_space(id), {.kind = HDF5_UNSUPPORTED}};
    Hdf5Record *record = &dataset.record;
    record->name_bytes = (int64_t)strlen(name);
    H5T_class_t type_class = H5Tget_class(dataset.stored_type);
    if (is_number_type(dataset.stored_type))
        dataset.memory_type = choose_number_type(dataset.stored_type, &record->dtype);
    else if (type_class == H5T_COMPOUND)
        dataset.memory_type = choose_complex_type(dataset.stored_type, &record->dtype);
    hsize_t sizes[H5S_MAX_RANK + 1];
    int rank = H5Sget_simple_extent_dims(dataset.space, sizes, NULL);
    hssize_t count = H5Sget_simple_extent_npoints(dataset.space);
    if (rank >= 0 && type_class == H5T_COMPOUND)
        sizes[rank++] = 2;
    if (type_class == H5T_STRING && count == 1) {
        record->kind = HDF5_TEXT;
    } else if (dataset.memory_type >= 0 && count > 0 && rank >= 0 && rank <= MAX_RANK) {
        record->kind = type_class == H5T_COMPOUND ? HDF5_COMPLEX : HDF5_REAL;
        for (record->shape.rank = 0; record->shape.rank < rank; record->shape.rank++)
            record->shape.dim[record->shape.rank] = (int64_t)sizes[record->shape.rank];
    }
    return dataset;
}

static bool fail_unreadable(const Dataset *dataset, Error *error) {
    hid_t properties = H5Dget_create_plist(dataset->id);
    for (int i = 0; i < H5Pget_nfilters(properties); i++) {
        char name[MAX_NAME_BYTES] = "";
        H5Z_filter_t filter = H5Pget_filter2(properties, (unsigned)i, NULL, NULL, NULL, sizeof name - 1, name, NULL);
        if (filter >= 0 && H5Zfilter_avail(filter) <= 0)
            return fail(error,
                        "its compression filter %d (%s) is not installed; set HDF5_PLUGIN_PATH, or save it with gzip",
                        filter, name);
    }
    return fail(error, "it is damaged");
}

static bool copy_text(Dataset *dataset, const char *name, int output, Error *error) {
    bool is_variable = H5Tis_variable_str(dataset->stored_type) > 0;
    char *text = is_variable ? NULL : calloc(H5Tget_size(dataset->stored_type) + 1, 1);
    void *buffer = is_variable ? (void *)&text : text;
    bool is_read = H5Dread(dataset->id, dataset->stored_type, H5S_ALL, H5S_ALL, H5P_DEFAULT, buffer) >= 0;
    dataset->record.value_bytes = text ? (int64_t)strlen(text) : 0;
    is_read = is_read ? write_record(output, &dataset->record, name, text, error) : fail_unreadable(dataset, error);
    free(text);
    return is_read;
}

/* Restricts the dataset's space and its record's shape to the requested ranges, and returns the space of the result. */
static hid_t select_ranges(Dataset *dataset, const Hdf5Request *request) {
    Shape *shape = &dataset->record.shape;
    hsize_t first[MAX_RANK] = {0}, count[MAX_RANK] = {0};
    int rank = shape->rank - (dataset->record.kind == HDF5_COMPLEX);
    for (int axis = 0; axis < rank; axis++) {
        first[axis] = axis < request->range_count ? (hsize_t)request->first[axis] : 0;
        shape->dim[axis] = axis < request->range_count ? request->count[axis] : shape->dim[axis];
        count[axis] = (hsize_t)shape->dim[axis];
    }
    if (rank > 0)
        H5Sselect_hyperslab(dataset->space, H5S_SELECT_SET, first, NULL, count, NULL);
    return H5Screate_simple(rank, count, NULL);
}

static bool copy_numbers(Dataset *dataset, const char *name, const Hdf5Request *request, Error *error) {
    Hdf5Record *record = &dataset->record;
    hid_t memory_space = select_ranges(dataset, request);
    if (!shape_check(&record->shape, error))
        return false;
    size_t stored_bytes = H5Dget_storage_size(dataset->id), size = dtype_size(record->dtype);
    record->value_bytes = shape_count(&record->shape) * (int64_t)size;
    if (record->value_bytes > MAX_UNSTORED_BYTES && H5Pget_layout(H5Dget_create_plist(dataset->id)) != H5D_VIRTUAL &&
        !check_compressed_size(&record->shape, 1, stored_bytes, DEFLATE_RATIO, error))
        return false;
    isolate_restart_timeout((double)record->value_bytes + (double)stored_bytes);
    if (!write_record(request->output, record, name, NULL, error))
        return false;
    off_t end = lseek(request->output, record->value_bytes, SEEK_CUR);
    char *mapping = ftruncate(request->output, end) == 0
                        ? mmap(NULL, (size_t)end, PROT_READ | PROT_WRITE, MAP_SHARED, request->output, 0)
                        : MAP_FAILED;
    if (mapping == MAP_FAILED)
        return fail(error, "not enough memory for %s", shape_text(&record->shape).text);
    char *values = mapping + end - record->value_bytes;
    bool is_read = H5Dread(dataset->id, dataset->memory_type, memory_space, dataset->space, H5P_DEFAULT, values) >= 0;
    munmap(mapping, (size_t)end);
    return is_read || fail_unreadable(dataset, error);
}

static bool copy_dataset(hid_t file, const char *name, const Hdf5Request *request, Error *error) {
    Dataset dataset = describe_dataset(H5Dopen2(file, name, H5P_DEFAULT), name);
    Error cause = {"it is not a nonempty array of numbers with at most 6 axes, nor one string"};
    bool is_read = dataset.record.kind == HDF5_TEXT
                       ? copy_text(&dataset, name, request->output, &cause)
                       : dataset.record.kind != HDF5_UNSUPPORTED && copy_numbers(&dataset, name, request, &cause);
    H5Dclose(dataset.id);
    return is_read || fail(error, "'%s': %s", name, cause.text);
}

typedef struct {
    const char *prefix;
    int output;
} Listing;

/* H5Lvisit does not enter the groups of other files, so this does, for the links of the first file. */
static herr_t list_link(hid_t root, const char *name, const H5L_info_t *link, void *context) {
    const Listing *listing = context;
    char *path;
    if (asprintf(&path, "%s%s%s", listing->prefix, *listing->prefix ? "/" : "", name) < 0)
        return -1;
    hid_t object = H5Oopen(root, name, H5P_DEFAULT);
    bool succeeded = object >= 0 || link->type != H5L_TYPE_HARD;
    if (H5Iget_type(object) == H5I_DATASET) {
        Dataset dataset = describe_dataset(object, path);
        succeeded = write_record(listing->output, &dataset.record, path, NULL, &(Error){""});
    } else if (H5Iget_type(object) == H5I_GROUP && link->type != H5L_TYPE_HARD && !*listing->prefix) {
        succeeded = H5Lvisit(object, H5_INDEX_NAME, H5_ITER_INC, list_link, &(Listing){path, listing->output}) >= 0;
    }
    H5Oclose(object);
    free(path);
    return succeeded ? 0 : -1;
}

static bool serve_request(const char *path, const void *context, Error *error) {
    const Hdf5Request *request = context;
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    hid_t file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    if (file < 0)
        return fail(error, H5Fis_hdf5(path) > 0 ? "it is cut short, damaged, or open for writing in another program"
                                                : "it is not an HDF5 file");
    if (!request->names)
        return H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, list_link, &(Listing){"", request->output}) >= 0 ||
               fail(error, "it is damaged");
    for (int64_t i = 0; i < request->name_count; i++)
        if (!copy_dataset(file, request->names[i], request, error))
            return false;
    return true;
}

bool hdf5_read(const char *path, const Hdf5Request *request, Error *error) {
    return isolate_read(serve_request, path, request, error);
}
