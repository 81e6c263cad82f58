// Wraps the Python functions of one name. It uses only what CPython 3.9 to 3.14 all export, and runs no Python code.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include <pthread.h>
#include <stddef.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define MARK 0x6c6c616379706f78 // Mark in watch_linux.go

typedef struct object object;
typedef object *(*vectorcall)(object *, object *const *, size_t, object *);

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)
extern struct {
    long head[7], vectorcall_offset;
} PyFunction_Type;
extern char PyModule_Type, PyType_Type, PyStaticMethod_Type, PyClassMethod_Type;
int Py_IsInitialized(void);
int PyGILState_Ensure(void);
void PyGILState_Release(int);
object *PyImport_ImportModule(const char *);
object *PyObject_CallMethod(object *, const char *, const char *, ...);
object *PyObject_GetAttrString(object *, const char *);
object *PyImport_GetModuleDict(void);
object *PyModule_GetDict(object *);
object *PyDict_Values(object *);
object *PyDict_GetItem(object *, object *);
object *PyDict_GetItemString(object *, const char *);
object **_PyObject_GetDictPtr(object *); // NOLINT(bugprone-reserved-identifier)
int PyType_IsSubtype(void *, void *);
unsigned long PyType_GetFlags(object *);
object *_PyType_Lookup(object *, object *); // NOLINT(bugprone-reserved-identifier)
object *PyUnicode_InternFromString(const char *);
long PyList_Size(object *);
object *PyList_GetItem(object *, long);
const char *PyUnicode_AsUTF8(object *);
void Py_IncRef(object *);
void Py_DecRef(object *);
void PyErr_Clear(void);
__attribute__((weak)) void PyFunction_SetVectorcall(object *, vectorcall); // from 3.12
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

// xtop fills it in before the library is loaded. request in watch_linux.go has the same layout.
EXPORT volatile struct {
    long id;
    long lease; // the time of day at which it lapses
    long found; // how many functions are wrapped; -1 before the first search
    // Its own address while it is in use. The loader also maps this part of the file elsewhere, with the same id.
    volatile void *self;
    char name[256];
} xtop_request = {.found = -1};

enum { MOST = 64, DEEPEST = 32, MOST_DECORATORS = 16, HEAP_TYPE = 1 << 9 };

static struct {
    object *function;
    vectorcall original;
} wrapped[MOST];

static __thread int depth;

// A lapse is for good, since a wrapper may be gone by the time of a late renewal.
static int leased(void) {
    if (time(NULL) > xtop_request.lease) {
        xtop_request.self = NULL;
    }
    return xtop_request.self != NULL;
}

static vectorcall *slot_of(object *function) { return (vectorcall *)((char *)function + PyFunction_Type.vectorcall_offset); }

static void set_slot(object *function, vectorcall call) {
    if (PyFunction_SetVectorcall) {
        PyFunction_SetVectorcall(function, call);
    } else {
        *slot_of(function) = call;
    }
}

static object *wrapper(object *function, object *const *arguments, size_t count, object *names) {
    int i = 0;
    while (i < MOST - 1 && wrapped[i].function != function) {
        i++;
    }
    // A wrapped call takes room on the C stack, which a deep recursion could not spare.
    if (!leased() || depth == DEEPEST) {
        if (*slot_of(function) == wrapper) {
            set_slot(function, wrapped[i].original);
        }
        return wrapped[i].original(function, arguments, count, names);
    }
    depth++;
    syscall(SYS_gettid, MARK, 2 * xtop_request.id);
    object *result = wrapped[i].original(function, arguments, count, names);
    syscall(SYS_gettid, MARK, (2 * xtop_request.id) + 1);
    depth--;
    return result;
}

static void *type_of(object *any) { return ((void **)any)[1]; }

static int is_wanted(object *function) {
    if (!function || type_of(function) != &PyFunction_Type) {
        return 0;
    }
    const char *wanted = (const char *)xtop_request.name;
    object *qualified = PyObject_GetAttrString(function, "__qualname__");
    const char *name = qualified ? PyUnicode_AsUTF8(qualified) : NULL;
    long extra = name ? (long)strlen(name) - (long)strlen(wanted) : -1;
    int is = extra >= 0 && strcmp(name + extra, wanted) == 0 && (extra == 0 || name[extra - 1] == '.');
    Py_DecRef(qualified);
    PyErr_Clear();
    return is;
}

// A decorator's function takes the name of the one that it wraps, and would count each call again. A failed getattr
// would make an exception, which could start a collection.
static object *undecorated(object *function) {
    for (int i = 0; i < MOST_DECORATORS; i++) {
        object *fields = *_PyObject_GetDictPtr(function);
        object *inner = fields ? PyDict_GetItemString(fields, "__wrapped__") : NULL;
        if (!is_wanted(inner)) {
            break;
        }
        function = inner;
    }
    return function;
}

// Returns how many functions are wrapped once this object has been considered.
static long wrap_if_wanted(object *any, long found) {
    if (found == MOST || !is_wanted(any)) {
        return found;
    }
    object *function = undecorated(any);
    if (*slot_of(function) == wrapper) {
        return found;
    }
    Py_IncRef(function);
    wrapped[found].function = function;
    wrapped[found].original = *slot_of(function);
    set_slot(function, wrapper);
    return found + 1;
}

// The list holds objects that other threads are still building, so the GIL is kept until it is freed.
static long search_heap(void) {
    long found = 0;
    object *collector = PyImport_ImportModule("gc");
    object *all = collector ? PyObject_CallMethod(collector, "get_objects", NULL) : NULL;
    for (long i = 0; all && i < PyList_Size(all); i++) {
        found = wrap_if_wanted(PyList_GetItem(all, i), found);
    }
    Py_DecRef(all);
    Py_DecRef(collector);
    PyErr_Clear();
    return found;
}

static long search_class(object *type, object *name, long found) {
    object *member = _PyType_Lookup(type, name);
    if (!member || (type_of(member) != &PyStaticMethod_Type && type_of(member) != &PyClassMethod_Type)) {
        return wrap_if_wanted(member, found);
    }
    object *function = PyObject_GetAttrString(member, "__func__");
    found = wrap_if_wanted(function, found);
    Py_DecRef(function);
    return found;
}

static long search_module(object *module, object *name, long found) {
    object *globals = PyType_IsSubtype(type_of(module), &PyModule_Type) ? PyModule_GetDict(module) : NULL;
    if (!globals) {
        return found;
    }
    found = wrap_if_wanted(PyDict_GetItem(globals, name), found);
    object *values = PyDict_Values(globals);
    for (long i = 0; values && i < PyList_Size(values); i++) {
        object *each = PyList_GetItem(values, i);
        if (PyType_IsSubtype(type_of(each), &PyType_Type) && PyType_GetFlags(each) & HEAP_TYPE) {
            found = search_class(each, name, found);
        }
    }
    Py_DecRef(values);
    return found;
}

// The collector does not list what gc.freeze() has put aside, which in a server is all of its code.
static long search_modules(long found) {
    const char *wanted = (const char *)xtop_request.name;
    const char *dot = strrchr(wanted, '.');
    object *name = PyUnicode_InternFromString(dot ? dot + 1 : wanted);
    object *modules = name ? PyDict_Values(PyImport_GetModuleDict()) : NULL;
    for (long i = 0; modules && i < PyList_Size(modules); i++) {
        found = search_module(PyList_GetItem(modules, i), name, found);
    }
    Py_DecRef(modules);
    Py_DecRef(name);
    PyErr_Clear();
    return found;
}

// A function may be defined later. Each search holds the program up, so they become rarer.
static void *seek(void *unused) {
    for (unsigned naps = 1; leased() && xtop_request.found <= 0; naps += naps < 128 ? naps : 0) {
        if (Py_IsInitialized()) {
            int state = PyGILState_Ensure();
            xtop_request.found = search_modules(search_heap());
            PyGILState_Release(state);
        }
        for (unsigned i = 0; i < naps && leased() && xtop_request.found <= 0; i++) {
            usleep(250000);
        }
    }
    return unused;
}

EXPORT int xtop_wrap(void) {
    pthread_t thread;
    xtop_request.self = &xtop_request;
    return pthread_create(&thread, NULL, seek, NULL) || pthread_detach(thread);
}
