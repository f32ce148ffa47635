package cases

import (
	"context"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

var client = &http.Client{Timeout: 3 * time.Second}

func pause(attempt int) {
	time.Sleep(rand.N(500 * time.Millisecond << min(attempt, 4)))
}

func runaway(url string) *http.Response {
	attempts := 0
	for attempts < 5 {
		pause(attempts)
		resp, err := client.Get(url)
		if err != nil {
			attempts = 0 // expect: counter-reset
			continue
		}
		if resp.StatusCode < 500 {
			return resp
		}
		attempts++
	}
	return nil
}

func forever(url string) *http.Response {
	for { // expect: unbounded-retry retries-client-errors
		resp, err := http.Get(url) // expect: no-timeout
		if err == nil && resp.StatusCode == http.StatusOK {
			return resp
		}
		time.Sleep(2 * time.Second) // expect: no-backoff no-jitter
	}
}

func order(url string) {
	for i := 0; i < 3; i++ { // expect: unsafe-retry no-backoff
		if _, err := client.Post(url, "text/plain", nil); err == nil {
			break
		}
	}
}

func mended(url string) *http.Response {
	for attempt := range 4 {
		resp, err := client.Get(url)
		if err == nil && resp.StatusCode < 500 {
			return resp
		}
		pause(attempt)
	}
	return nil
}

func untilCancelled(ctx context.Context, url string) {
	for { // expect: unbounded-retry?
		if _, err := client.Get(url); err == nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(rand.N(time.Second)):
		}
	}
}

func worker(urls chan string) {
	for {
		select {
		case url := <-urls:
			if _, err := client.Get(url); err != nil {
				continue
			}
		}
	}
}

func defaults() *retryablehttp.Client {
	c := retryablehttp.NewClient() // expect: no-jitter
	return c
}

func stacked(url string) {
	inner := retryablehttp.NewClient()
	inner.Backoff = retryablehttp.LinearJitterBackoff
	for attempt := 0; attempt < 3; attempt++ { // expect: stacked-retries=15
		if _, err := inner.Get(url); err == nil {
			return
		}
		pause(attempt)
	}
}

func secondError(url string) error {
	delay := time.Second
	for i := 0; i < 10; i++ {
		req, err := http.NewRequest("GET", url, nil)
		if err != nil {
			return err
		}
		if _, err = client.Do(req); err == nil {
			return nil
		}
		time.Sleep(delay) // expect: no-jitter
		delay *= 2
		if delay > time.Minute {
			delay = time.Minute
		}
	}
	return nil
}
