// Command otlp-receiver runs the OpenTelemetry Collector's OTLP receiver on the HTTP address that is its argument. It
// prints "ready", and then a line of JSON for each profile and point of a gauge, as the Collector's own data model reads it.
//
// It is a module of its own, so that none of the Collector enters xtop's dependencies.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"go.opentelemetry.io/collector/receiver/xreceiver"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: otlp-receiver HOST:PORT")
	}
	if err := start(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
	fmt.Println("ready")
	select {}
}

func start(ctx context.Context, address string) error {
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	settings := map[string]any{"protocols": map[string]any{"http": map[string]any{"endpoint": address}}}
	if err := confmap.NewFromStringMap(settings).Unmarshal(config); err != nil {
		return err
	}
	printer, err := xconsumer.NewProfiles(printProfiles)
	if err != nil {
		return err
	}
	gauges, err := consumer.NewMetrics(printGauges)
	if err != nil {
		return err
	}
	// Receivers with one configuration share a server, which starts once.
	if _, err := factory.CreateMetrics(ctx, receivertest.NewNopSettings(factory.Type()), config, gauges); err != nil {
		return err
	}
	receiver, err := factory.(xreceiver.Factory).CreateProfiles(ctx, receivertest.NewNopSettings(factory.Type()), config, printer)
	if err != nil {
		return err
	}
	return receiver.Start(ctx, componenttest.NewNopHost())
}

type profile struct {
	Resource       map[string]any
	Type, Unit     string
	Time, Duration uint64
	Stacks         map[string]int64 // by their functions, root first, between semicolons
}

func printProfiles(_ context.Context, request pprofile.Profiles) error {
	dictionary := request.Dictionary()
	text := func(index int32) string { return dictionary.StringTable().At(int(index)) }
	for _, resource := range request.ResourceProfiles().All() {
		for _, scope := range resource.ScopeProfiles().All() {
			for _, p := range scope.Profiles().All() {
				out := profile{
					Resource: resource.Resource().Attributes().AsRaw(),
					Type:     text(p.SampleType().TypeStrindex()), Unit: text(p.SampleType().UnitStrindex()),
					Time: uint64(p.Time()), Duration: p.DurationNano(), Stacks: map[string]int64{},
				}
				for _, sample := range p.Samples().All() {
					for _, value := range sample.Values().All() {
						out.Stacks[fold(dictionary, sample)] += value
					}
				}
				if err := json.NewEncoder(os.Stdout).Encode(out); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func fold(d pprofile.ProfilesDictionary, sample pprofile.Sample) string {
	var names []string
	for _, location := range d.StackTable().At(int(sample.StackIndex())).LocationIndices().All() {
		for _, line := range d.LocationTable().At(int(location)).Lines().All() {
			names = append(names, d.StringTable().At(int(d.FunctionTable().At(int(line.FunctionIndex())).NameStrindex())))
		}
	}
	slices.Reverse(names)
	return strings.Join(names, ";")
}

type point struct {
	Gauge      string
	Attributes map[string]any
	Time       uint64
	Value      float64
}

func printGauges(_ context.Context, request pmetric.Metrics) error {
	for _, resource := range request.ResourceMetrics().All() {
		for _, scope := range resource.ScopeMetrics().All() {
			for _, metric := range scope.Metrics().All() {
				for _, p := range metric.Gauge().DataPoints().All() {
					out := point{metric.Name(), p.Attributes().AsRaw(), uint64(p.Timestamp()), p.DoubleValue() + float64(p.IntValue())}
					if err := json.NewEncoder(os.Stdout).Encode(out); err != nil {
						return err
					}
				}
			}
		}
	}
	return nil
}
