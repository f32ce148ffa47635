// Retries as application code has them: around SDKs, in methods, and with imported helpers.
package cases

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"time"

	"example.com/shop/limits"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

type Courier struct {
	hc    *http.Client
	files *s3.Client
}

func typedParameter(c *http.Client, url string) *http.Response {
	for { // expect: unbounded-retry no-backoff
		resp, err := c.Get(url)
		if err == nil {
			return resp
		}
	}
}

func (s *Courier) typedField(url string) *http.Response {
	for { // expect: unbounded-retry no-backoff
		if resp, err := s.hc.Get(url); err == nil {
			return resp
		}
	}
}

func givenARequest(cli Doer, r *http.Request) *http.Response {
	for { // expect: unbounded-retry no-backoff
		resp, err := cli.Do(r)
		if err != nil {
			continue
		}
		return resp
	}
}

func waitsInASelect(ctx context.Context, c Doer, url string) error {
	for i := 0; i < 5; i++ { // expect: unsafe-retry
		r, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
		if _, err := c.Do(r); err == nil {
			return nil
		}
		select {
		case <-time.After(2 * time.Second): // expect: no-backoff no-jitter
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errors.New("no luck")
}

func waitsOnATimer(ctx context.Context, c *http.Client, url string) error {
	for attempt := 0; attempt < 10; attempt++ {
		if _, err := c.Get(url); err == nil {
			return nil
		}
		timer := time.NewTimer(time.Second << attempt) // expect: no-jitter uncapped-backoff
		select {
		case <-ctx.Done():
			timer.Stop()
			return ctx.Err()
		case <-timer.C:
		}
	}
	return nil
}

func waitsOnATicker(c *http.Client, url string) {
	ticker := time.NewTicker(time.Second) // expect: no-backoff no-jitter
	defer ticker.Stop()
	for { // expect: unbounded-retry
		if _, err := c.Get(url); err == nil {
			return
		}
		<-ticker.C
	}
}

func rangesOverATicker(c *http.Client, url string) {
	for range time.Tick(time.Second) { // expect: unbounded-retry no-backoff no-jitter
		if _, err := c.Get(url); err == nil {
			return
		}
	}
}

func onlyWaitsInASelect(c *http.Client, url string) {
	for { // expect: unbounded-retry
		if _, err := c.Get(url); err == nil {
			return
		}
		select {
		case <-time.After(time.Second): // expect: no-backoff no-jitter
		}
	}
}

func endsAtADeadline(c *http.Client, url string) {
	limit := time.After(time.Minute)
	for {
		if _, err := c.Get(url); err == nil {
			return
		}
		select {
		case <-limit:
			return
		case <-time.After(rand.N(time.Second)):
		}
	}
}

func (s *Courier) store(ctx context.Context, input *s3.PutObjectInput) {
	for { // expect: unbounded-retry
		_, err := s.files.PutObject(ctx, input)
		if err == nil {
			return
		}
		log.Printf("put failed: %v", err)
		time.Sleep(time.Second) // expect: no-backoff no-jitter
	}
}

func retry(attempts int, run func() error) (err error) {
	for i := 0; i < attempts; i++ {
		if err = run(); err == nil {
			return nil
		}
		time.Sleep(time.Duration(i+1) * time.Second) // expect: no-jitter
	}
	return fmt.Errorf("after %d attempts: %w", attempts, err)
}

func (s *Courier) recursive(r *http.Request) (*http.Response, error) { // expect: unbounded-retry ignores-retry-after
	resp, err := s.hc.Do(r)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusTooManyRequests {
		time.Sleep(time.Second) // expect: no-backoff no-jitter
		return s.recursive(r)
	}
	return resp, nil
}

func importedHelpers(c *http.Client, url string) error {
	for n := 0; ; n++ {
		if _, err := c.Get(url); err == nil {
			return nil
		}
		if err := limits.Rest(n); err != nil {
			return err
		}
	}
}

func importedBound(c *http.Client, url string, job *Job) {
	for limits.Allowed(job) {
		if _, err := c.Get(url); err == nil {
			return
		}
		time.Sleep(limits.Spread())
	}
}

func aMapIsNoClient(c *Cache, key string) {
	for {
		if _, err := c.Get(key); err == nil {
			return
		}
	}
}

func aFreeName() *os.File {
	for {
		if file, err := os.Create(fmt.Sprint(rand.Int())); err == nil {
			return file
		}
	}
}

func anIteratorWaits(c *http.Client, url string) {
	for try := limits.Start(); try.Next(); {
		if _, err := c.Get(url); err == nil {
			return
		}
	}
}

func (s *Courier) Do(r *http.Request) (*http.Response, error) {
	hc := s.hc
	resp, err := hc.Do(r)
	if err != nil {
		return hc.Do(r)
	}
	return resp, nil
}

func anotherHostEachTime(c *http.Client, hosts []string) {
	for i := 0; i < 3; i++ {
		host := hosts[rand.N(len(hosts))]
		if _, err := c.Get(host); err == nil {
			return
		}
	}
}

func aRefusalWroteNothing(c *http.Client, networkURL string) error {
	for { // expect: unbounded-retry
		_, err := c.Post(networkURL, "text/plain", nil)
		if err == nil {
			return nil
		}
		if busy := strings.Contains(err.Error(), "is busy"); !busy {
			return err
		}
		time.Sleep(rand.N(time.Second))
	}
}

func hold(n int) bool { return holdAtMost(n, time.Minute) }

func holdAtMost(n int, most time.Duration) bool {
	<-time.After(rand.N(min(most, time.Second<<n)))
	return true
}

func aWaitTwoHelpersDown(c *http.Client, url string) {
	for n := 0; n < 3; n++ {
		if _, err := c.Get(url); err == nil || !hold(n) {
			return
		}
	}
}

func untilTheRequestExpires(c *http.Client, r *http.Request) {
	for r.Context().Err() == nil { // expect: unbounded-retry?
		if _, err := c.Do(r); err == nil {
			return
		}
		time.Sleep(rand.N(time.Second))
	}
}

func (s *Courier) aCallbackDecides(url string) {
	for {
		_, err := s.hc.Get(url)
		if err == nil {
			return
		}
		retry, delay := s.decide(err)
		if !retry {
			return
		}
		time.Sleep(delay + rand.N(delay))
	}
}
