package format

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
)

// Value spells a JSON value for people: `pid=7 comm="sh" at=[1 2]`. Other text stays as it is.
func Value(value []byte) string {
	if !json.Valid(value) {
		return Text(string(value))
	}
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	text := spell(decoder)
	if strings.HasPrefix(text, "{") {
		text = text[1 : len(text)-1]
	}
	return Text(text)
}

// Entry spells an entry of a map, a JSON object with "key" and "value", as "key: value".
func Entry(entry []byte) string {
	var e struct{ Key, Value json.RawMessage }
	if json.Unmarshal(entry, &e) != nil || e.Key == nil || e.Value == nil {
		return Value(entry)
	}
	return Value(e.Key) + ": " + Value(e.Value)
}

// spell reads one value from valid JSON, whose depth the validation has bounded.
func spell(d *json.Decoder) string {
	token, _ := d.Token()
	switch token := token.(type) {
	case json.Delim:
		var parts []string
		for d.More() {
			var name string
			if token == '{' {
				key, _ := d.Token()
				name, _ = key.(string)
				name += "="
			}
			parts = append(parts, name+spell(d))
		}
		_, _ = d.Token() // the closing bracket
		if token == '{' {
			return "{" + strings.Join(parts, " ") + "}"
		}
		return "[" + strings.Join(parts, " ") + "]"
	case string:
		return strconv.Quote(token)
	case json.Number:
		return token.String()
	case bool:
		return strconv.FormatBool(token)
	}
	return "null"
}
