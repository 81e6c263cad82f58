// Package timeline holds the benchmarks of merged ranks, the flight recorder and live findings.
package timeline
