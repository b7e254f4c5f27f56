package writeback

import (
	"net/http"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

const recordKey = "example.com/record"

func TestARecordWaitsForTheStatusButNotForLong(t *testing.T) {
	for name, test := range map[string]struct {
		fault fault
		want  time.Duration
	}{
		"a slow status":     {fault{delay: time.Second}, time.Second},
		"a silent server":   {fault{delay: time.Hour}, recordPatience},
		"a refused request": {fault{code: http.StatusForbidden}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, unlimited, 16, func(r *rig) {
				r.setFault(onStatus(test.fault))
				objects := r.track(1)
				defer r.runAll(objects)()
				sleep(20 * time.Millisecond)
				objects[0].SetRecord("done", 0)
				began := time.Now()
				for r.get("0").Annotations[recordKey] != "done" && time.Since(began) < time.Minute {
					sleep(10 * time.Millisecond)
				}
				r.Expect(time.Since(began)).To(BeNumerically("~", test.want, 100*time.Millisecond))
			})
		})
	}
}
