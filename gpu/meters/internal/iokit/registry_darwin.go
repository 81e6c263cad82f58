package iokit

import (
	"bytes"
	"errors"
	"sync"

	"xtop/internal/dylib"
)

type (
	object uint32  // io_object_t, a port
	ref    uintptr // CFTypeRef
)

const (
	utf8     = 0x08000100 // kCFStringEncodingUTF8
	sInt64   = 4          // kCFNumberSInt64Type
	maxDepth = 3
)

// A registry has the functions of IOKit and Core Foundation. What they create or match is the caller's to release.
type registry struct {
	serviceMatching  func(class string) ref
	matchingServices func(mainPort uint32, consumed ref, iterator *object) int32
	childIterator    func(entry object, plane string, iterator *object) int32
	next             func(iterator object) object
	releaseObject    func(object) int32
	entryID          func(entry object, id *uint64) int32
	createProperty   func(entry object, key, allocator ref, options uint32) ref

	release                                           func(ref)
	typeOf                                            func(ref) uint64
	stringType, numberType, arrayType, dictionaryType func() uint64
	createString                                      func(allocator ref, text string, encoding uint32) ref
	getString                                         func(value ref, out *byte, size int64, encoding uint32) bool
	getNumber                                         func(value ref, kind int64, out *int64) bool
	arrayCount, dictionaryCount                       func(ref) int64
	arrayValue                                        func(array ref, index int64) ref
	keysAndValues                                     func(dictionary ref, keys, values *ref)
}

var load = sync.OnceValues(func() (*registry, error) {
	r := &registry{}
	return r, errors.Join(
		dylib.Bind("/System/Library/Frameworks/IOKit.framework/IOKit", map[string]any{
			"IOServiceMatching":                 &r.serviceMatching,
			"IOServiceGetMatchingServices":      &r.matchingServices,
			"IORegistryEntryGetChildIterator":   &r.childIterator,
			"IOIteratorNext":                    &r.next,
			"IOObjectRelease":                   &r.releaseObject,
			"IORegistryEntryGetRegistryEntryID": &r.entryID,
			"IORegistryEntryCreateCFProperty":   &r.createProperty,
		}),
		dylib.Bind("/System/Library/Frameworks/CoreFoundation.framework/CoreFoundation", map[string]any{
			"CFRelease":                    &r.release,
			"CFGetTypeID":                  &r.typeOf,
			"CFStringGetTypeID":            &r.stringType,
			"CFNumberGetTypeID":            &r.numberType,
			"CFArrayGetTypeID":             &r.arrayType,
			"CFDictionaryGetTypeID":        &r.dictionaryType,
			"CFStringCreateWithCString":    &r.createString,
			"CFStringGetCString":           &r.getString,
			"CFNumberGetValue":             &r.getNumber,
			"CFArrayGetCount":              &r.arrayCount,
			"CFArrayGetValueAtIndex":       &r.arrayValue,
			"CFDictionaryGetCount":         &r.dictionaryCount,
			"CFDictionaryGetKeysAndValues": &r.keysAndValues,
		}))
})

// Open finds this Mac's GPUs.
func Open() (*Machine, error) {
	r, err := load()
	if err != nil {
		return nil, err
	}
	return New(r.accelerators), nil
}

func (r *registry) accelerators() (gpus []Entry) {
	var matches object
	r.matchingServices(0, r.serviceMatching("IOAccelerator"), &matches)
	r.drain(matches, func(service object) {
		gpu := r.entry(service, keyModel, keyClass, keyStatistics)
		var children object
		r.childIterator(service, "IOService", &children)
		r.drain(children, func(child object) { gpu.Children = append(gpu.Children, r.entry(child, keyCreator, keyUsage)) })
		gpus = append(gpus, gpu)
	})
	return gpus
}

// drain visits and releases the objects of an iterator, and then that. It is null after a failure, or if nothing matched.
func (r *registry) drain(iterator object, visit func(object)) {
	if iterator == 0 {
		return
	}
	defer r.releaseObject(iterator)
	for o := r.next(iterator); o != 0; o = r.next(iterator) {
		visit(o)
		r.releaseObject(o)
	}
}

func (r *registry) entry(o object, keys ...string) Entry {
	e := Entry{Properties: map[string]any{}}
	r.entryID(o, &e.ID)
	for _, name := range keys {
		key := r.createString(0, name, utf8)
		if value := r.createProperty(o, key, 0, 0); value != 0 {
			e.Properties[name] = r.convert(value, maxDepth)
			r.release(value)
		}
		r.release(key)
	}
	return e
}

// convert returns nil for other types than those of an Entry.
func (r *registry) convert(value ref, depth int) any {
	switch kind := r.typeOf(value); {
	case kind == r.stringType():
		text := make([]byte, 256)
		if r.getString(value, &text[0], int64(len(text)), utf8) {
			return string(text[:bytes.IndexByte(text, 0)])
		}
	case kind == r.numberType():
		var number int64
		if r.getNumber(value, sInt64, &number) {
			return number
		}
	case kind == r.arrayType() && depth > 0:
		items := make([]any, r.arrayCount(value))
		for i := range items {
			items[i] = r.convert(r.arrayValue(value, int64(i)), depth-1)
		}
		return items
	case kind == r.dictionaryType() && depth > 0:
		count, fields := r.dictionaryCount(value), map[string]any{}
		keys, values := make([]ref, count+1), make([]ref, count+1)
		r.keysAndValues(value, &keys[0], &values[0])
		for i := range count {
			name, _ := r.convert(keys[i], 0).(string)
			fields[name] = r.convert(values[i], depth-1)
		}
		return fields
	}
	return nil
}
