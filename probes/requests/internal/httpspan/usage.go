package httpspan

// A counter is one of the token counts that a model's API reports.
type counter uint8

const (
	noCounter counter = iota
	inputTokens
	cacheReadTokens
	cacheWriteTokens
	outputTokens
	counters
)

// counterKeys are those of OpenAI, Anthropic, Gemini, Ollama and llama.cpp. Only Anthropic leaves cached tokens out of the input.
var counterKeys = map[string]counter{
	"prompt_tokens": inputTokens, "completion_tokens": outputTokens,
	"input_tokens": inputTokens, "output_tokens": outputTokens,
	"cache_read_input_tokens": cacheReadTokens, "cache_creation_input_tokens": cacheWriteTokens,
	"promptTokenCount": inputTokens, "candidatesTokenCount": outputTokens,
	"prompt_eval_count": inputTokens, "eval_count": outputTokens,
	"tokens_evaluated": inputTokens, "tokens_predicted": outputTokens,
}

const maxWord, maxTokens = 80, 1 << 40

// usage finds token counts in JSON of any length and depth, one value or one on each line, without keeping it.
// It knows strings from the rest, so what a model writes cannot pass for a count. A stream repeats its counts as
// they grow, so the largest stands.
type usage struct {
	counts [counters]int64
	model  string

	word              []byte // the start of the last string
	inString, escaped bool
	lost              bool    // until the next line, which is outside any string
	counter           counter // whose value comes next
	isModel           bool
	number            int64
}

func (u *usage) tokens() (input, output int64) {
	return u.counts[inputTokens] + u.counts[cacheReadTokens] + u.counts[cacheWriteTokens], u.counts[outputTokens]
}

func (u *usage) skip() { u.lost, u.counter, u.isModel = true, noCounter, false }

func (u *usage) scan(data []byte) {
	for _, c := range data {
		switch {
		case c == '\n':
			u.inString, u.escaped, u.lost = false, false, false
		case u.lost:
		case u.inString:
			u.scanString(c)
		case c == '"':
			u.inString, u.word, u.counter = true, u.word[:0], noCounter
		case c == ':':
			u.counter, u.isModel, u.number = counterKeys[string(u.word)], string(u.word) == "model" || string(u.word) == "modelVersion", 0
			u.word = u.word[:0]
		case '0' <= c && c <= '9' && u.counter != noCounter:
			u.number = min(10*u.number+int64(c-'0'), maxTokens)
			u.counts[u.counter] = max(u.counts[u.counter], u.number)
		case c > ' ':
			u.counter, u.isModel = noCounter, false
		}
	}
}

func (u *usage) scanString(c byte) {
	if c == '"' && !u.escaped {
		if u.isModel && u.model == "" && len(u.word) < maxWord {
			u.model = string(u.word)
		}
		u.inString, u.isModel = false, false
		return
	}
	if u.escaped = c == '\\' && !u.escaped; len(u.word) < maxWord {
		u.word = append(u.word, c)
	}
}
