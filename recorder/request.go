package recorder

// The attributes of a span of SpanRequest. One that does not apply is left out.
const (
	RequestRole          = "role" // RoleClient or RoleServer
	RequestProtocol      = "protocol"
	RequestURL           = "url" // masked
	RequestStatus        = "status"
	RequestError         = "error" // why the response is not whole
	RequestBytes         = "request_bytes"
	RequestResponseBytes = "response_bytes"
	RequestFirstByte     = "first_byte_ns"
	RequestChunks        = "chunks"
	RequestFirstChunk    = "first_chunk_ns"
	RequestMeanGap       = "mean_gap_ns"
	RequestLongestGap    = "longest_gap_ns"
	RequestEvents        = "events"
	RequestModel         = "model"
	RequestInputTokens   = "input_tokens"
	RequestOutputTokens  = "output_tokens"
	RequestDigest        = "digest" // the same for requests of one recording that have the same method, URL and body
	RequestBody          = "request_body"
	RequestResponseBody  = "response_body"
)

// The job's part in a request.
const (
	RoleClient = "client"
	RoleServer = "server"
)

// Attribute returns the value of an attribute, or "" if the span has none by that key.
func (s *Span) Attribute(key string) string {
	for _, a := range s.Attributes {
		if a.Key == key {
			return a.Value
		}
	}
	return ""
}
