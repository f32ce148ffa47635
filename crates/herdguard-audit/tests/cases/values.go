package values

import (
	"math/rand"
	"net/http"
	"time"
)

func shadowsItsCounter(client *http.Client, url string) *http.Response {
	n := 0
	for n < 5 { // expect: unbounded-retry
		resp, err := client.Get(url)
		if err == nil {
			return resp
		}
		n := n + 1
		time.Sleep(rand.N(time.Second << min(n, 3)))
	}
	return nil
}

func (w *worker) endsOnlyWhenClosed(client *http.Client, url string) *http.Response {
	for { // expect: unbounded-retry?
		resp, err := client.Get(url)
		if err == nil {
			return resp
		}
		select {
		case <-w.closed:
			return nil
		case <-time.After(rand.N(time.Second)):
		}
	}
}
