package wire

// Tables of causal experiments, whose rows are the event model's own structs.
const (
	TableStudies TableID = iota + 160
	TableExperiments
)
