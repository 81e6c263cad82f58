// Command waits measures the scheduler probes against libbpf-tools, and what the default probes together cost busy
// targets. It prints the tables of docs/performance.md. Run it as root from the root of the checkout.
package main
