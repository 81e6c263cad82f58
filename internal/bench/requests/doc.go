// Command requests measures the http and tls probes on real servers and clients, and the findings of agents. Run it
// as root from the checkout; docs/performance.md has the method.
package main
