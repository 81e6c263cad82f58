package command

import (
	"encoding/json"
	"fmt"
	"reflect"
)

// all holds one command of each type. Their names and fields cross ssh, to an xtop that may be of another version.
var all = []Command{
	Save{}, Record{}, StopRecording{}, Suspend{}, Resume{}, SetGPUDetail{},
	TimeFunction{}, StopTiming{},
	SampleWarps{},
	StartExperiments{}, StopExperiments{},
}

// Encoded is a command as JSON carries it.
type Encoded struct {
	Name   string
	Fields json.RawMessage
}

// Encode prepares a command for another process.
func Encode(c Command) (Encoded, error) {
	fields, err := json.Marshal(c)
	return Encoded{reflect.TypeOf(c).Name(), fields}, err
}

// Decode undoes Encode.
func (e Encoded) Decode() (Command, error) {
	for _, c := range all {
		if t := reflect.TypeOf(c); t.Name() == e.Name {
			value := reflect.New(t)
			err := json.Unmarshal(e.Fields, value.Interface())
			return value.Elem().Interface().(Command), err
		}
	}
	return nil, fmt.Errorf("this version of xtop has no command %s", e.Name)
}
