// The Python module. _kernels.pyi documents it.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#include "kernels.h"
#include "lattice.h"

typedef struct {
    const char *name;
    void (*encode)(const Matrix *);
    void (*round)(const Group *);
} Path;

// Those that this processor can run, the widest first.
static Path paths[3];
static int path_count;

#if defined(__x86_64__)
#include <cpuid.h>

// Not every compiler's __builtin_cpu_supports knows of it.
static bool has_f16c(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}
#endif

static void find_paths(void) {
    path_count = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        paths[path_count++] = (Path){"AVX-512", encode_avx512, round_avx512};
    if (__builtin_cpu_supports("avx2") && has_f16c())
        paths[path_count++] = (Path){"AVX2", encode_avx2, round_avx2};
    paths[path_count++] = (Path){"SSE2", encode_4_lanes, round_4_lanes};
#elif defined(__aarch64__)
    paths[path_count++] = (Path){"NEON", encode_4_lanes, round_4_lanes};
#endif
}

static const Path *path_named(const char *name) {
    for (int n = 0; n < path_count; n++)
        if (strcmp(paths[n].name, name) == 0) return &paths[n];
    return NULL;
}

static PyObject *list_paths(PyObject *module, PyObject *unused) {
    PyObject *names = PyTuple_New(path_count);
    for (int n = 0; names && n < path_count; n++) {
        PyObject *name = PyUnicode_FromString(paths[n].name);
        if (!name || PyTuple_SetItem(names, n, name) < 0) Py_CLEAR(names);
    }
    return names;
}

static bool has_kernel(int from, int to) {
    return block_size(from).weights == 1 && block_size(to).weights;
}

static PyObject *supports(PyObject *module, PyObject *arguments) {
    int from, to;
    if (!PyArg_ParseTuple(arguments, "ii", &from, &to)) return NULL;
    return PyBool_FromLong(has_kernel(from, to));
}

static const char LATTICE[] = "glmtool.quant._kernels.lattice";

static void drop_lattice(PyObject *capsule) {
    free_lattice(PyCapsule_GetPointer(capsule, LATTICE));
}

static PyObject *lattice(PyObject *module, PyObject *arguments) {
    int type;
    const unsigned char *levels;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "iy#", &type, &levels, &size)) return NULL;
    if (!is_grid(type, levels, size))
        return PyErr_Format(PyExc_ValueError, "that is not the type's grid");
    Lattice *built;
    Py_BEGIN_ALLOW_THREADS
    built = new_lattice(type, levels);
    Py_END_ALLOW_THREADS
    if (!built) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(built, LATTICE, drop_lattice);
    if (!capsule) free_lattice(built);
    return capsule;
}

static bool has_what_the_type_needs(const Matrix *matrix) {
    if (needs_importance(matrix->to) && !matrix->importance) return false;
    return !lattice_shape(matrix->to).points ||
           (matrix->lattice && matrix->lattice->type == matrix->to);
}

// Counts the rows. False unless every buffer has exactly the size that they need.
static bool measure(Matrix *matrix, size_t source, size_t target, size_t importance) {
    BlockSize from = block_size(matrix->from), to = block_size(matrix->to);
    size_t width = matrix->width;
    if (!has_kernel(matrix->from, matrix->to) || !width || width > source || width % to.weights)
        return false;
    matrix->rows = source / from.bytes / width;
    return source == matrix->rows * width * from.bytes &&
           target == matrix->rows * (width / to.weights) * to.bytes &&
           (!matrix->importance || importance == width * sizeof(float));
}

static PyObject *encode(PyObject *module, PyObject *arguments) {
    const char *name;
    int from, to;
    Py_ssize_t width;
    Py_buffer source, target, importance;
    PyObject *capsule = NULL;
    if (!PyArg_ParseTuple(
            arguments, "sy*iw*inz*|O", &name, &source, &from, &target, &to, &width, &importance,
            &capsule
        ))
        return NULL;
    const Path *path = path_named(name);
    Matrix matrix = {from, to, source.buf, target.buf, 0, width, importance.buf};
    if (PyCapsule_IsValid(capsule, LATTICE))
        matrix.lattice = PyCapsule_GetPointer(capsule, LATTICE);
    bool is_valid = path && has_what_the_type_needs(&matrix) &&
                    measure(&matrix, source.len, target.len, importance.len);
    if (is_valid) {
        Py_BEGIN_ALLOW_THREADS
        path->encode(&matrix);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&source);
    PyBuffer_Release(&target);
    PyBuffer_Release(&importance);
    if (is_valid) Py_RETURN_NONE;
    PyErr_SetString(
        PyExc_ValueError, "the path, the types, the sizes and the lattice do not agree"
    );
    return NULL;
}

enum { TARGETS, FEEDBACK, COSTS, SCALES, OFFSETS, LEVELS, CHOSEN, ARRAYS };

// Counts the rows, the columns and the attempts. False unless every array has the size for them.
static bool measure_group(Group *group, const Py_buffer *arrays) {
    const size_t rows = arrays[CHOSEN].len / 4, columns = arrays[COSTS].len / 4;
    if (!rows || rows % MOST_LANES || columns % 8 || columns > MOST_COLUMNS) return false;
    const size_t attempts = arrays[SCALES].len / 4 / rows, sizes[ARRAYS] = {
        columns * rows, columns * columns, columns, attempts * rows, attempts * rows,
        columns * rows, rows,
    };
    for (int n = 0; n < ARRAYS; n++)
        if ((size_t)arrays[n].len != 4 * sizes[n]) return false;
    group->rows = rows, group->columns = columns, group->attempts = attempts;
    return true;
}

static bool measure_grid(Alphabet *grid, size_t magnitudes, size_t points, size_t halves) {
    grid->magnitude_count = magnitudes / 4, grid->point_count = halves / 2;
    grid->dimensions = halves ? points / 2 / halves : 0;
    return grid->spacing != GRID ||
           (grid->point_count <= 1024 && ((grid->dimensions == 8 && grid->magnitude_count == 3) ||
                                          (grid->dimensions == 4 && grid->magnitude_count == 8)));
}

static PyObject *round_group(PyObject *module, PyObject *arguments) {
    const char *name;
    Group group;
    Alphabet *alphabet = &group.alphabet;
    Py_ssize_t magnitudes, points, halves;
    Py_buffer arrays[ARRAYS];
    if (!PyArg_ParseTuple(
            arguments, "s(iiiy#y#y#p)y*y*y*y*y*w*w*", &name, &alphabet->spacing, &alphabet->lowest,
            &alphabet->highest, &alphabet->magnitudes, &magnitudes, &alphabet->points, &points,
            &alphabet->halves, &halves, &alphabet->has_even_signs, arrays + TARGETS,
            arrays + FEEDBACK, arrays + COSTS, arrays + SCALES, arrays + OFFSETS, arrays + LEVELS,
            arrays + CHOSEN
        ))
        return NULL;
    group.targets = arrays[TARGETS].buf, group.feedback = arrays[FEEDBACK].buf;
    group.costs = arrays[COSTS].buf, group.scales = arrays[SCALES].buf;
    group.offsets = arrays[OFFSETS].buf, group.levels = arrays[LEVELS].buf;
    group.chosen = arrays[CHOSEN].buf;
    const Path *path = path_named(name);
    bool is_valid = path && measure_group(&group, arrays) &&
                    measure_grid(alphabet, magnitudes, points, halves);
    if (is_valid) {
        Py_BEGIN_ALLOW_THREADS
        path->round(&group);
        Py_END_ALLOW_THREADS
    }
    for (int n = 0; n < ARRAYS; n++) PyBuffer_Release(arrays + n);
    if (is_valid) Py_RETURN_NONE;
    PyErr_SetString(PyExc_ValueError, "the path, the alphabet and the sizes do not agree");
    return NULL;
}

static PyMethodDef functions[] = {
    {"paths", list_paths, METH_NOARGS, NULL},
    {"supports", supports, METH_VARARGS, NULL},
    {"lattice", lattice, METH_VARARGS, NULL},
    {"encode", encode, METH_VARARGS, NULL},
    {"round_group", round_group, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__kernels(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_kernels", .m_methods = functions};
    find_paths();
    return PyModule_Create(&definition);
}
