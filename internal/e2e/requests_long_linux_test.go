//go:build long

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"xtop/internal/testenv"
)

func (s shell) buildGo(source string) string {
	s.Helper()
	out := s.path("program")
	if text, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", out, testenv.Path(s, "testdata/"+source)).CombinedOutput(); err != nil {
		s.Fatalf("%v\n%s", err, text)
	}
	return out
}

func TestLongTLSRequestsOfOtherClients(t *testing.T) {
	goClient := shell{t, testenv.Dir(t)}.buildGo("requests/client.go")
	for protocol, more := range map[string][]string{"HTTP/1.1": nil, "HTTP/2": {"h2"}} {
		bodies, count := more != nil, strconv.Itoa(modelCalls)
		t.Run("curl "+protocol, func(t *testing.T) {
			s := newShell(t)
			url := strings.Replace(s.modelAPI(), "://", "://me:"+credential+"@", 1)
			s.seesModelCalls(protocol, bodies, testenv.Tool(t, "curl"), "-q", "-sS", "--http"+protocol[len("HTTP/"):], "-H", "X-Id: "+credential, "-d", "prompt=ahoy there",
				fmt.Sprintf("%s/v1/{messages,stream}?key=%s&n=[1-%d]", url, credential, modelCalls/2))
		})
		t.Run("Node "+protocol, func(t *testing.T) {
			s := newShell(t)
			s.seesModelCalls(protocol, bodies, append([]string{testenv.Tool(t, "node"), s.script("requests/client.js"), s.modelAPI(), count}, more...)...)
		})
		t.Run("Go "+protocol, func(t *testing.T) {
			s := newShell(t)
			s.seesModelCalls(protocol, bodies, append([]string{goClient, s.modelAPI(), count}, more...)...)
		})
	}
}

func TestLongRequestsOfOtherServers(t *testing.T) {
	goServer := shell{t, testenv.Dir(t)}.buildGo("requests/server.go")
	t.Run("Go", func(t *testing.T) { newShell(t).agreesWithClients(exec.Command(goServer), false) })
	t.Run("Go h2c", func(t *testing.T) { newShell(t).agreesWithClients(exec.Command(goServer), true) })
	t.Run("Node", func(t *testing.T) {
		newShell(t).agreesWithClients(exec.Command(testenv.Tool(t, "node"), testenv.Path(t, "testdata/requests/server.js")), false)
	})
}

func TestLongRequestsOfNginxOnAnOlderConnection(t *testing.T) {
	s := newShell(t)
	const size, count = 3 << 20, 10
	s.write("big", strings.Repeat("x", size))
	s.write("nginx.conf", `daemon off; pid nginx.pid; events {} http { access_log off; client_body_temp_path tmp; proxy_temp_path tmp;
		fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp; server { listen unix:`+s.path("socket")+`; root .; sendfile on; } }`)
	server := testenv.Start(t, exec.Command("sh", "-c", `echo ready; exec "$0" -e stderr -p "$1" -c nginx.conf`, testenv.Tool(t, "nginx", "/usr/sbin/nginx"), s.dir))
	client := &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", s.path("socket")) }}}
	defer client.CloseIdleConnections()
	testenv.Eventually(t, "nginx", func() bool {
		_, err := client.Head("http://nginx.test/big")
		return err == nil
	})
	stop := s.attachToServer(server.PID)
	for range count {
		s.fetch(client, "http://nginx.test/big")
	}
	for _, span := range stop(count) {
		if span.Name != "GET /big" || span.Attribute("response_bytes") != strconv.Itoa(size) || span.TID != span.PID || span.PID == server.PID {
			t.Errorf("%+v", span)
		}
	}
}
