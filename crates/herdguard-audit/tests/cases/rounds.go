// Clocks that look like bounds and are none, each beside one that is.
package rounds

var web = &http.Client{Timeout: time.Second}

func renewsItsTimer(url string) {
	for { // expect: unbounded-retry
		if _, err := web.Get(url); err == nil {
			return
		}
		select {
		case <-time.After(time.Minute):
			return
		case <-time.After(rand.N(time.Second)):
		}
	}
}

func keepsItsDeadline(url string, end time.Time) {
	for {
		if _, err := web.Get(url); err == nil {
			return
		}
		select {
		case <-time.After(time.Until(end)):
			return
		case <-time.After(rand.N(time.Second)):
		}
	}
}

func timesEachAttempt(url string) {
	for { // expect: unbounded-retry
		start := time.Now()
		_, err := web.Get(url)
		if err == nil || time.Since(start) > time.Minute {
			return
		}
		time.Sleep(rand.N(time.Second))
	}
}

func panicsInTheEnd(url string) {
	for sent := 1; ; sent++ {
		if _, err := web.Get(url); err == nil {
			return
		}
		if sent >= 3 {
			log.Panicf("no answer from %s", url)
		}
		time.Sleep(rand.N(time.Second))
	}
}

func movesTheLimit(retries int) {
	for i := 0; i < retries; retries++ { // expect: unbounded-retry
		if _, err := connect(address); err == nil {
			break
		}
		log.Println("retrying")
		time.Sleep(time.Second) // expect: no-backoff no-jitter
	}
}
