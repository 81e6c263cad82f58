package ptxrun

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
)

func (r *run) execute(op *operation, active []*lane) {
	switch op.name {
	case "activemask", "match", "redux", "shfl":
		results := make([]uint64, len(active))
		for i, l := range active {
			results[i] = collective(op, l, active)
		}
		for i, l := range active {
			l.registers[op.results[0]] = uint64(uint32(results[i]))
		}
	default:
		for _, l := range active {
			r.executeIn(l, op)
		}
	}
}

func bit(l *lane) uint64 { return 1 << (l.number % warpSize) }

func collective(op *operation, l *lane, active []*lane) (result uint64) {
	var present uint64
	for _, other := range active {
		present |= bit(other)
	}
	if op.name == "activemask" {
		return present
	} else if uint32(op.sources[len(op.sources)-1](l)) != uint32(present) {
		panic("its mask is not the lanes that are present")
	}
	value := op.sources[0]
	for _, other := range active {
		switch {
		case op.name == "redux" && op.has("add"):
			result += value(other)
		case op.name == "match" && value(other) == value(l):
			result |= bit(other)
		case op.name == "match" && op.has("all"):
			return 0
		case op.has("idx") && bit(other) == 1<<op.sources[1](l):
			return value(other)
		}
	}
	if op.name == "shfl" {
		panic("it reads an absent lane")
	}
	return result
}

func (r *run) executeIn(l *lane, op *operation) {
	var x [5]uint64
	for i, from := range op.sources {
		x[i] = from(l)
	}
	switch op.name {
	case "bra":
		l.next = op.target
	case "ret", "exit":
		l.next = len(r.operations)
	case "bar", "barrier":
		l.waits = !op.has("warp")
	case "membar", "nanosleep":
	case "ld", "st", "atom", "red":
		r.access(l, op, x[0], x[1:len(op.sources)])
	case "isspacep":
		l.registers[op.results[0]] = uint64(btoi(x[0]&^(sharedBase-1) == op.window))
	default:
		l.registers[op.results[0]] = compute(op, x)
	}
}

func (r *run) access(l *lane, op *operation, address uint64, x []uint64) {
	t := op.types[0]
	if op.has("param") {
		l.registers[op.results[0]] = t.fit(address)
		return
	}
	count, size := 1, t.bits/8
	if op.name == "ld" || op.name == "st" {
		count = len(op.results) + len(x)
	}
	memory := r.bytes(l, op, address, count*size)
	for i := range count {
		var word [8]byte
		copy(word[:size], memory[i*size:])
		old := t.fit(binary.LittleEndian.Uint64(word[:]))
		if op.name != "ld" {
			copy(memory[i*size:][:size], binary.LittleEndian.AppendUint64(word[:0], stored(op, old, x[i:])))
		}
		if len(op.results) > 0 {
			l.registers[op.results[i]] = old
		}
	}
}

func stored(op *operation, old uint64, x []uint64) uint64 {
	switch {
	case op.name == "st", op.has("exch"):
		return x[0]
	case op.has("cas") && old == op.types[0].fit(x[0]):
		return x[1]
	case op.has("cas"):
		return old
	}
	return integer(op.modifiers[len(op.modifiers)-2], op.types[0], old, op.types[0].fit(x[0]))
}

func compute(op *operation, x [5]uint64) uint64 {
	t := op.types[len(op.types)-1]
	a, b, result := t.fit(x[0]), t.fit(x[1]), valueType{'u', op.types[0].bits}
	if op.has("wide") {
		result.bits *= 2
	}
	switch name := op.name; {
	case name == "mov" && len(op.sources) == 2:
		return uint64(uint32(a)) | b<<32
	case name == "mov":
		return result.fit(a)
	case name == "selp":
		return result.fit(x[1-x[2]])
	case t.kind == 'f' || op.types[0].kind == 'f':
		return float(name, op.types, x)
	case name == "cvt":
		return result.fit(a)
	case name == "cvta" && op.has("to"):
		return a - op.window
	case name == "cvta":
		return a + op.window
	case name == "setp":
		return uint64(btoi(relation(op.modifiers[0], order(t, a, b)) && (!op.has("and") || x[2] != 0)))
	case name == "mul" && op.has("hi") && t == valueType{'u', 64}:
		high, _ := bits.Mul64(a, b)
		return high
	case name == "mul" && op.has("hi"):
		return result.fit(a * b >> t.bits)
	case name == "mul", name == "mad":
		return result.fit(a*b + x[2])
	case name == "prmt":
		var picked uint64
		for i := range 4 {
			picked |= (a | b<<32) >> (8 * (x[2] >> (4 * i) & 7)) & 0xff << (8 * i)
		}
		return picked
	}
	return result.fit(integer(op.name, t, a, b))
}

func float(name string, types []valueType, x [5]uint64) uint64 {
	f := func(i int) float64 { return float64(math.Float32frombits(uint32(x[i]))) }
	result, ok := map[string]float64{"add": f(0) + f(1), "mul": f(0) * f(1), "fma": f(0)*f(1) + f(2)}[name]
	if !ok || types[0].bits != 32 {
		panic("the simulator lacks this instruction")
	}
	return uint64(math.Float32bits(float32(result)))
}

func order(t valueType, a, b uint64) int {
	if t.kind == 's' {
		return cmp.Compare(int64(a), int64(b))
	}
	return cmp.Compare(a, b)
}

var relations = map[string]string{"eq": " = ", "ne": "< >", "lt": "<  ", "le": "<= ", "gt": "  >", "ge": " =>"}

func relation(name string, order int) bool { return relations[name][order+1] != ' ' }

func integer(name string, t valueType, a, b uint64) uint64 {
	signed := t.kind == 's'
	switch name {
	case "add":
		return a + b
	case "sub":
		return a - b
	case "and":
		return a & b
	case "or":
		return a | b
	case "xor":
		return a ^ b
	case "not":
		return ^a
	case "neg":
		return -a
	case "abs":
		return uint64(max(int64(a), -int64(a)))
	case "shl":
		return a << uint32(b)
	case "shr":
		return either(signed, uint64(int64(a)>>uint32(b)), a>>uint32(b))
	case "div":
		return either(signed, uint64(int64(a)/int64(b)), a/b)
	case "rem":
		return either(signed, uint64(int64(a)%int64(b)), a%b)
	case "min":
		return either(order(t, a, b) < 0, a, b)
	case "max":
		return either(order(t, a, b) > 0, a, b)
	case "popc":
		return uint64(bits.OnesCount64(a))
	case "clz":
		return uint64(t.bits - bits.Len64(a))
	case "brev":
		return bits.Reverse64(a) >> (64 - t.bits)
	}
	panic("the simulator lacks this instruction")
}

func either(first bool, a, b uint64) uint64 {
	if first {
		return a
	}
	return b
}
