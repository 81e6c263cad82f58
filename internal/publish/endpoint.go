package publish

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// HeadersVariable holds an endpoint's credentials. OpenTelemetry's own variable is left to the job, whose endpoint may be
// another.
const HeadersVariable = "XTOP_OTLP_HEADERS"

const (
	profilesPath   = "/v1development/profiles"
	metricsPath    = "/v1/metrics"
	requestTimeout = 30 * time.Second
	maxRetryAfter  = 5 * time.Minute
)

// An Endpoint takes OTLP over HTTP. No error of its own repeats its headers, its path or anything that it answered.
type Endpoint struct {
	url     *url.URL
	headers http.Header
	client  *http.Client
	takes   string // "profiles" or "metrics"
}

var headerName = regexp.MustCompile(`^[\w.-]+$`)

// ParseEndpoint reads a URL, and headers as name=value between commas, with percent escapes.
func ParseEndpoint(address, headers string) (*Endpoint, error) {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("--otlp takes an http or https URL, such as http://collector:4318")
	case u.User != nil || u.RawQuery != "":
		return nil, errors.New("--otlp takes no user or query, since anyone can read a command line; put credentials in " + HeadersVariable)
	case strings.Trim(u.Path, "/") == "":
		u.Path = profilesPath
	}
	e := &Endpoint{takes: "profiles", url: u, headers: http.Header{"User-Agent": {"xtop"}}, client: &http.Client{
		Timeout: requestTimeout,
		// The user named one endpoint, and the credentials are for that.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	for i, item := range strings.Split(headers, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		name, value, found := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		value, err := url.PathUnescape(strings.TrimSpace(value))
		if !found || err != nil || !headerName.MatchString(name) || strings.ContainsFunc(value, unicode.IsControl) {
			return nil, fmt.Errorf("item %d of %s is not name=value, with %%2C for a comma and %%25 for a percent sign", i+1, HeadersVariable)
		}
		e.headers.Set(name, value)
	}
	e.headers.Set("Content-Type", "application/x-protobuf")
	e.headers.Set("Content-Encoding", "gzip")
	return e, nil
}

// forMetrics returns the endpoint beside e that takes metrics, or nil if e's path does not tell where that is.
func (e *Endpoint) forMetrics() *Endpoint {
	prefix, standard := strings.CutSuffix(e.url.Path, profilesPath)
	if !standard {
		return nil
	}
	beside := *e.url
	beside.Path, beside.RawPath = prefix+metricsPath, ""
	return &Endpoint{url: &beside, headers: e.headers, client: e.client, takes: "metrics"}
}

// queue starts a queue of requests to e.
func (e *Endpoint) queue(warn func(string)) *queue {
	return newQueue(e.post, func(failure string) { warn("cannot push " + e.takes + ": " + failure + ". Recording goes on.") })
}

// Host names the endpoint in messages.
func (e *Endpoint) Host() string { return e.url.Host }

func (e *Endpoint) post(ctx context.Context, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url.String(), bytes.NewReader(body))
	if err != nil {
		return errors.New("the URL is not valid")
	}
	request.Header = e.headers.Clone()
	response, err := e.client.Do(request)
	if err != nil {
		return passingError{error: e.explain(err)}
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // the status is what counts
	failure := fmt.Errorf("%s answers %d %s", e.Host(), response.StatusCode, http.StatusText(response.StatusCode))
	switch response.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return passingError{failure, retryAfter(response.Header.Get("Retry-After"))}
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("%w; check %s", failure, HeadersVariable)
	case http.StatusNotFound:
		return fmt.Errorf("%w; check that it takes %s", failure, e.takes)
	}
	if response.StatusCode/100 != 2 {
		return failure
	}
	if n := rejectedProfiles(answer); n > 0 {
		return fmt.Errorf("%s rejects %d of a request's %s", e.Host(), n, e.takes)
	}
	return nil
}

// explain keeps the errors of the network and of certificates. The others quote the URL, or the bytes that came.
func (e *Endpoint) explain(err error) error {
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("%s: %w", e.Host(), network.Err)
	}
	failed, ok := errors.AsType[*url.Error](err)
	switch {
	case ok && failed.Timeout():
		return fmt.Errorf("%s does not answer within %v", e.Host(), requestTimeout)
	case ok && strings.HasPrefix(failed.Err.Error(), "tls: "):
		return fmt.Errorf("%s: %w", e.Host(), failed.Err)
	}
	return fmt.Errorf("%s does not answer in %s; check the URL's scheme and port", e.Host(), strings.ToUpper(e.url.Scheme))
}

func retryAfter(text string) (wait time.Duration) {
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil {
		wait = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(text); err == nil {
		wait = time.Until(at)
	}
	return min(max(0, wait), maxRetryAfter)
}

// rejectedProfiles reads partial_success.rejected_profiles, which is field 1 of field 1 and so comes first.
func rejectedProfiles(response []byte) uint64 {
	inner, ok := bytes.CutPrefix(response, []byte{1<<3 | 2})
	length, size := binary.Uvarint(inner)
	if !ok || size <= 0 || length == 0 {
		return 0
	}
	number, ok := bytes.CutPrefix(inner[size:], []byte{1 << 3})
	if n, _ := binary.Uvarint(number); ok {
		return n
	}
	return 0
}
