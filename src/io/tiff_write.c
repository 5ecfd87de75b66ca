/* Writing TIFF through libtiff: each page is one uncompressed strip of floating-point samples. A GeoTIFF adds the tags
 * that locate it in EPSG:4326. */
#include "io/tiff_page.h"

#include <sys/mman.h>
#include <unistd.h>

enum { MAX_TAG_BYTES = 1 << 14 }; /* of a page */
enum { PIXEL_SCALE_TAG = 33550, TIE_POINT_TAG = 33922, GEO_KEY_DIRECTORY_TAG = 34735 };

static const TIFFFieldInfo GEO_FIELDS[] = {
    {PIXEL_SCALE_TAG, TIFF_VARIABLE, TIFF_VARIABLE, TIFF_DOUBLE, FIELD_CUSTOM, true, true, "ModelPixelScale"},
    {TIE_POINT_TAG, TIFF_VARIABLE, TIFF_VARIABLE, TIFF_DOUBLE, FIELD_CUSTOM, true, true, "ModelTiepoint"},
    {GEO_KEY_DIRECTORY_TAG, TIFF_VARIABLE, TIFF_VARIABLE, TIFF_SHORT, FIELD_CUSTOM, true, true, "GeoKeyDirectory"},
    {GDAL_NODATA_TAG, TIFF_VARIABLE, TIFF_VARIABLE, TIFF_ASCII, FIELD_CUSTOM, true, false, "GDALNoDataValue"},
};

/* Version 1.1.0 with three keys: geographic coordinates, pixels that are areas, and WGS 84. */
static const uint16_t GEO_KEYS[] = {1, 1, 0, 3, 1024, 0, 1, 2, 1025, 0, 1, 1, 2048, 0, 1, 4326};

static bool set_georeference(TIFF *tiff, const Georeference *georeference) {
    double pixel_scale[] = {georeference->pixel_width, georeference->pixel_height, 0};
    double tie_point[] = {0, 0, 0, georeference->west, georeference->north, 0};
    return TIFFMergeFieldInfo(tiff, GEO_FIELDS, LENGTH(GEO_FIELDS)) == 0 &&
           TIFFSetField(tiff, PIXEL_SCALE_TAG, LENGTH(pixel_scale), pixel_scale) &&
           TIFFSetField(tiff, TIE_POINT_TAG, LENGTH(tie_point), tie_point) &&
           TIFFSetField(tiff, GEO_KEY_DIRECTORY_TAG, LENGTH(GEO_KEYS), GEO_KEYS) &&
           TIFFSetField(tiff, GDAL_NODATA_TAG, "nan");
}

static bool set_resolution(TIFF *tiff, const TiffTags *tags) {
    return TIFFSetField(tiff, TIFFTAG_XRESOLUTION, 1 / tags->pixel_width) &&
           TIFFSetField(tiff, TIFFTAG_YRESOLUTION, 1 / tags->pixel_height) &&
           TIFFSetField(tiff, TIFFTAG_RESOLUTIONUNIT, tags->is_in_centimeters ? RESUNIT_CENTIMETER : RESUNIT_NONE);
}

static bool write_page(TIFF *tiff, const Tensor *pages, int64_t page, const TiffTags *tags) {
    uint32_t rows = (uint32_t)pages->shape.dim[1], columns = (uint32_t)pages->shape.dim[2];
    int channels = (int)pages->shape.dim[3], extra_count = channels - (channels < 3 ? 1 : 3);
    int64_t page_bytes = (int64_t)tensor_bytes(pages) / pages->shape.dim[0];
    return TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, columns) && TIFFSetField(tiff, TIFFTAG_IMAGELENGTH, rows) &&
           TIFFSetField(tiff, TIFFTAG_ROWSPERSTRIP, rows) && TIFFSetField(tiff, TIFFTAG_SAMPLESPERPIXEL, channels) &&
           TIFFSetField(tiff, TIFFTAG_BITSPERSAMPLE, 8 * (int)dtype_size(pages->dtype)) &&
           TIFFSetField(tiff, TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_IEEEFP) &&
           TIFFSetField(tiff, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG) &&
           TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, channels < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB) &&
           (extra_count == 0 || TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &(uint16_t){EXTRASAMPLE_UNSPECIFIED})) &&
           (page > 0 || TIFFSetField(tiff, TIFFTAG_IMAGEDESCRIPTION, tags->description)) &&
           (tags->georeference ? set_georeference(tiff, tags->georeference) : set_resolution(tiff, tags)) &&
           TIFFWriteEncodedStrip(tiff, 0, (char *)pages->data + page * page_bytes, page_bytes) >= 0 &&
           TIFFWriteDirectory(tiff);
}

static bool write_pages(TIFF *tiff, const Tensor *pages, const TiffTags *tags) {
    for (int64_t page = 0; page < pages->shape.dim[0]; page++)
        if (!write_page(tiff, pages, page, tags))
            return false;
    return true;
}

void *tiff_encode(const Tensor *pages, const TiffTags *tags, size_t *size, Error *error) {
    bool is_big = tensor_bytes(pages) + (size_t)pages->shape.dim[0] * MAX_TAG_BYTES > UINT32_MAX;
    int descriptor = memfd_create("tiff", MFD_CLOEXEC); /* libtiff needs a seekable file */
    TIFF *tiff = descriptor >= 0 ? TIFFFdOpen(descriptor, "tiff", is_big ? "w8" : "w") : NULL;
    void *buffer = NULL;
    if (tiff && write_pages(tiff, pages, tags)) {
        *size = (size_t)lseek(descriptor, 0, SEEK_END);
        buffer = malloc(*size);
    }
    size_t read_size = 0;
    for (ssize_t count = 1; buffer && count > 0; read_size += (size_t)max64(count, 0))
        count = pread(descriptor, (char *)buffer + read_size, *size - read_size, (off_t)read_size);
    if (!buffer || read_size != *size) {
        fail(error, "libtiff could not encode the pages of %s", shape_text(&pages->shape).text);
        free(buffer);
        buffer = NULL;
    }
    if (tiff)
        TIFFCleanup(tiff);
    if (descriptor >= 0)
        close(descriptor);
    return buffer;
}
