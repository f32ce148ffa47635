// Bounds that only control flow shows, each beside the code that mends it.
package flow

import "github.com/cenkalti/backoff/v4"

var web = &http.Client{Timeout: time.Second}

func jumpsBack(url string) *http.Response {
resend: // expect: unbounded-retry
	reply, _ := web.Get(url)
	if reply.StatusCode == 503 {
		time.Sleep(rand.N(time.Second))
		goto resend
	}
	return reply
}

func jumpsBackThrice(url string) *http.Response {
	sent := 0
resend:
	reply, _ := web.Get(url)
	if sent++; reply.StatusCode == 503 && sent < 3 {
		time.Sleep(rand.N(time.Second))
		goto resend
	}
	return reply
}

func countsAfterTheLabel(url string) *http.Response {
resend:
	attempts := 0 // expect: counter-reset
	reply, _ := web.Get(url)
	if reply.StatusCode == 503 && attempts < 3 {
		attempts++
		time.Sleep(rand.N(time.Second))
		goto resend
	}
	return reply
}

func jumpsForward(url string) {
	reply, _ := web.Get(url)
	if reply.StatusCode == 503 {
		goto out
	}
	show(reply)
out:
	reply.Body.Close()
}

type gate struct{ left int }

func (g *gate) busy(reply *http.Response) (bool, error) {
	if reply.StatusCode != 503 {
		return false, nil
	}
	return true, nil
}

func (g *gate) busyAndWilling(reply *http.Response) (bool, error) {
	if reply.StatusCode != 503 {
		return false, nil
	}
	g.left--
	return g.left > 0, nil
}

func aHelperDecides(g *gate, url string) {
	for { // expect: unbounded-retry
		reply, _ := web.Get(url)
		if again, _ := g.busy(reply); !again {
			return
		}
		time.Sleep(rand.N(time.Second))
	}
}

func aHelperCounts(g *gate, url string) {
	for {
		reply, _ := web.Get(url)
		if again, _ := g.busyAndWilling(reply); !again {
			return
		}
		time.Sleep(rand.N(time.Second))
	}
}

func neverElapses(work func() error) error {
	policy := backoff.NewExponentialBackOff()
	policy.MaxElapsedTime = 0
	return backoff.Retry(work, policy) // expect: unbounded-retry
}

func anErrorCarriesTheStatus(ctx context.Context, shop *ShopClient) {
	for { // expect: unbounded-retry
		reply, err := shop.Orders(ctx)
		if err != nil && reply.StatusCode == 503 {
			time.Sleep(rand.N(time.Second))
			continue
		}
		return
	}
}
