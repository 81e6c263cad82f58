package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
)

// A gguf is a model file of version 3: keys and values, the tensors' shapes, and their data. Each tensor's size here is
// a multiple of the alignment.
type gguf struct {
	keys, tensors        uint64
	values, shapes, data []byte
}

// GGUF's types of value.
const typeUint32, typeInt32, typeFloat32, typeString, typeArray uint32 = 4, 5, 6, 8, 9

func encode(b []byte, values ...any) []byte {
	for _, v := range values {
		if text, ok := v.(string); ok {
			b = append(encode(b, uint64(len(text))), text...)
		} else {
			b, _ = binary.Append(b, binary.LittleEndian, v) // all have fixed sizes
		}
	}
	return b
}

func (g *gguf) set(key string, value ...any) {
	g.keys, g.values = g.keys+1, encode(encode(g.values, key), value...)
}

// tensor adds float32 weights, of which those from random on are drawn and the others are 0. With no rows it is a norm's.
func (g *gguf) tensor(name string, columns, rows, random int) {
	weights := make([]float32, columns*max(1, rows))
	for i := random; i < len(weights); i++ {
		if weights[i] = 1; rows > 0 {
			weights[i] = (rand.Float32() - 0.5) / 8
		}
	}
	shape := []uint64{uint64(columns), uint64(rows)}[:1+min(1, rows)]
	g.shapes = encode(g.shapes, name+".weight", uint32(len(shape)), shape, uint32(0), uint64(len(g.data)))
	g.tensors, g.data = g.tensors+1, encode(g.data, weights)
}

// writeModel writes a Llama of 15 MB with random weights. Taken greedily, its tokens are all whole words.
func writeModel(path string) error {
	const width, hidden, layers, heads = 256, 768, 4, 4
	const normal, unknown, control, single = 1, 2, 3, 6
	tokens, kinds := []any{"<unk>", "<s>", "</s>"}, []int32{unknown, control, control}
	for i := range 256 {
		tokens, kinds = append(tokens, fmt.Sprintf("<0x%02X>", i)), append(kinds, single)
	}
	special := len(tokens)
	for i := range 26 * 26 {
		tokens, kinds = append(tokens, fmt.Sprintf("▁%c%c", 'a'+i/26, 'a'+i%26)), append(kinds, normal)
	}
	var g gguf
	g.set("general.architecture", typeString, "llama")
	for key, n := range map[string]uint32{"context_length": 2048, "embedding_length": width, "feed_forward_length": hidden, "block_count": layers, "attention.head_count": heads} {
		g.set("llama."+key, typeUint32, n)
	}
	g.set("llama.attention.layer_norm_rms_epsilon", typeFloat32, float32(1e-5))
	g.set("tokenizer.ggml.model", typeString, "llama")
	g.set("tokenizer.ggml.tokens", append([]any{typeArray, typeString, uint64(len(tokens))}, tokens...)...)
	g.set("tokenizer.ggml.token_type", typeArray, typeInt32, uint64(len(kinds)), kinds)
	g.tensor("token_embd", width, len(tokens), 0)
	g.tensor("output", width, len(tokens), width*special)
	g.tensor("output_norm", width, 0, 0)
	for layer := range layers {
		for name, shape := range map[string][2]int{
			"attn_norm": {width, 0}, "attn_q": {width, width}, "attn_k": {width, width}, "attn_v": {width, width}, "attn_output": {width, width},
			"ffn_norm": {width, 0}, "ffn_gate": {width, hidden}, "ffn_up": {width, hidden}, "ffn_down": {hidden, width},
		} {
			g.tensor(fmt.Sprintf("blk.%d.%s", layer, name), shape[0], shape[1], 0)
		}
	}
	const alignment = 32
	head := encode([]byte("GGUF"), uint32(3), g.tensors, g.keys, g.values, g.shapes)
	return os.WriteFile(path, encode(head, make([]byte, -len(head)&(alignment-1)), g.data), 0o600)
}
