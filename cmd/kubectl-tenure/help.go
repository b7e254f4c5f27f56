package main

// The commands' manual, which --help prints.

const rootHelp = `Show and steer operators that are built with Tenure.

It talks only to the API server, so it works while an operator is down. Give kubectl's flags, such as -n and
--context, after the word tenure.

Every command takes -o json and -o yaml. Results go to standard output, and progress and errors to standard error.
Tables clip very long names and reasons; JSON and YAML have the whole text.

It writes as the field manager tenure-plugin, because Flux removes the fields of managers that begin with kubectl.

Exit codes:
  0    Success, also with nothing to list
  1    Any other failure, such as a server that does not answer
  2    A mistake on the command line
  3    Nothing has that name or matches -l, no timer would obey or explain, or no election is sharded
  4    A permission is missing, or the login failed
  5    The work did not stop within --timeout
  6    The result was printed, but some kinds could not be checked, or an operator could not be asked
  7    A requested run failed
  8    No operator answered a request for a run
  9    A requested run has no result
  130  Interrupted`

const explainHelp = `Say when an object's timers ran, when they run next, and what they wait for.

The answer comes from the replica that has the object. Nothing is written to the object. -n is the object's
namespace. If you may list Leases only in the operator's namespace, name that with --operator-namespace.

The state says what the object waits for:
  Scheduled            its next slot
  Running, Stuck       its run to return; a stuck one has outlasted StuckAfter
  Paused               the end of its pause
  Window               its windows to open
  Limiter              a token
  Backoff              the retry of a failed run
  Parked               an edit, after a terminal error
  Backlog              a free worker, slow status writes, or its turn in a controller's queue
  Delayed              InitialDelay or Idle
  Writing              its finalizer to be stored, or the cache to show a write
  BadSchedule          a valid schedule, windows or limiter
  Unscheduled          nothing: its schedule has no further slot, or its daemon has returned
  Unmatched            When or Selector to match
  Deleting             its last run or OnDelete, if this timer's finalizer holds the deletion
  NotCached            the operator's cache, which leaves it out or is behind
  NamespaceUnselected  its namespace to be selected; so does NamespaceDraining
  NamespaceDegraded    the operator to get access to its namespace
  Starting, Stopping   the replica to list the objects, or to hand them over
  Frozen               the end of a freeze
  NoOperator           a replica to start
  Unanswered           it is not known: the replica did not answer, or you may not ask

With the last three, the rest comes from what is stored, and Checkpoint is the time up to which no other run was owed.

The last run Succeeded, Failed or was Cancelled; or it was Enqueued by a source, Skipped for MaxLateness, or is
Recorded in the object's LastRun. A replica knows only the runs that it has made since it got the object, and a
failure that awaits its retry.

It needs get on the object, and list, watch, create and delete on Leases in the operator's namespace.

JSON: kind, namespace, name, and timers[] with name, type, controls, namespace, lease, replica, reason (the state),
message, since, lastRun{result, time}, nextRun, failures, error, warning, pause{until, reason}, request, checkpoint.`

const timersHelp = `List the timers, daemons and sources of all operators, with their counts summed over the replicas.

With -n, it lists those of the operators in that namespace. -o wide adds each one's Lease and the replicas.

STATE is Active, Partial if no replica answered for some shards, or Frozen, NoOperator or Unanswered as for explain.
A timer that was removed from its operator is listed, and delays this command and explain, until you delete its Lease.

It needs list, watch, create and delete on Leases in the operator's namespace.

JSON: items[] with name, type, controls, namespace, lease, kind, state, message, replicas[], tasks, failing, paused.`

const peersHelp = `Show who is active, and why each standby waits.

NAME is that of the election's Lease: the operator's leader election ID. -o wide adds the term and the last renewal.

States:
  Active            It holds the lock, or has shards. Its cache may still be catching up.
  Standby           It waits, for the reason given.
  Freezing, Frozen  A freeze waits for the leader's work to finish, or holds the lock.
  Evicted           Someone else freed its lock. The others wait until it stops, or its lease expires.
  Vacant            Nobody holds the lock.
  Expired, Silent   The leader, or another peer, has stopped renewing its Lease.

Ages, Expired and Silent compare the writer's clock with yours; the election itself never does. A Lease of the
built-in election shows if you name it, or once a Tenure replica has joined. Its standbys cannot be seen.

It needs list and watch on Leases.

JSON: items[] with namespace, name, state, holder, term, since, freeze, shards, problems[], and peers[] with identity,
state, priority, reason, shards, leader, lease, joined, renewed. With --watch there is one document for each change.`

const shardsHelp = `Show which replica has which shards, and who owns a namespace or an object.

NAME is the operator's leader election ID. It may be left out if the namespace has one sharded election.

A Leaving peer takes no more shards, because it is stopping, outranked or not ready. A Silent one has stopped renewing
its Lease, and Vacant shards have no owner. "Moving" names the shards that are slow to drain, and "To move" counts
those that must still move to even out the shares.

The kind plays no part in --owner-of. If the election has singletons, an object has two owners, so choose one with --work.

It needs list and watch on Leases.

JSON: namespace, name, count, by, hash, singletons[], leader, unowned[]; members[] with identity, state, leader,
shards[], draining[], surplus; and keys[] with namespace, name, shard, owner, term, state.`

const freezeHelp = `Stop the work of every replica for a while.

It returns once the work has stopped, so the next line of a script can rely on that. The freeze outlives this command,
and replaces one that is in force. After --timeout or Ctrl-C, the command withdraws its request.

NAME may be left out if the namespace has one election.

Unless it has TermEndPause, each working replica exits and is restarted. If it does not release its Lease, the freeze
begins one lease duration later. A leader with the built-in election cannot be frozen while it runs.

It needs get, list, watch, create, update and delete on Leases.

JSON: namespace, name, result (Frozen), and freeze{reason, until}.`

const resumeHelp = `End a freeze, whoever made it. It also succeeds if there is none.

It needs the same permissions as freeze.

JSON: namespace, name, and result (Resumed or NotFrozen).`

const controlsHelp = `Only timers that the operator has given the option Controls obey. It needs get and patch on the objects, and list for -l.`

const pauseFields = `JSON: items[] with kind, namespace, name, paused (the annotation's value), details[] with timer, until, reason, and changed.`

const pauseHelp = `Keep an object's timers from starting runs, for a while or until unpause.

A run that is under way goes on, and this command does not wait for it; explain shows it.
` + onlyTicks + `

With --for, the pause ends by itself. A second pause of the same timers replaces the first. A pause of one timer and a
pause of all each last for their own time, unless that of all has no end.

It fails, and writes nothing, if the timers' Leases show nothing that would obey. --force skips that check.

` + controlsHelp + "\n\n" + pauseFields

const unpauseHelp = `End the pause of an object's timers. Slots that were missed meanwhile give one run.

--timer is refused for an object whose timers are all paused, because only the operator knows their names.

` + controlsHelp + "\n\n" + pauseFields

const runHelp = `Ask an object's timers for one run now, even if they are paused.

The request stays on the object, so an operator that is down handles it later. An object holds one request, so a new
one replaces any that no operator has seen. The command fails if the timer's Lease shows that it would not obey.

With --wait, each object has one of these results and exit codes. Of several, the first of 7, 8 and 9 counts.
  Succeeded          0  Every timer that answered has succeeded, started its daemon or enqueued a reconcile.
  Failed             7  A run returned an error, which is printed.
  Unanswered         8  No operator accepted the request within --answer-timeout.
  Unfinished         9  The run has no result after --timeout. It goes on.
  Replaced, Deleted  9  The request or the object went away first.
  Terminating        9  The object is being deleted, so it gets no run.

Without --timer, it waits for the timers that answer within a second of the first. So list them with --timer if
several operators have timers on the object.

` + controlsHelp + `

JSON: request, and items[] with kind, namespace, name, result (Requested without --wait), unanswered[], why[], and
timers[] with name, result, message.`

const namespacesHelp = `Show what a selection matches, and what holds up Terminating namespaces.

PATTERNS are names and globs, as for an operator's --namespaces: a leading ! excludes, and the last match decides.
Quote them. A literal name that does not exist is Missing.

A Dormant namespace is deselected, and served only so that its objects can be finalized. Those show if you may list
ConfigMaps, cluster-wide or in the operator's namespace, which -n names.

It needs list on Namespaces, or get for literal names. To see what blocks a deletion, you also need list on each kind.
Kinds that cannot be listed appear under "Not checked", and the exit code is then 6.

JSON: items[] with name, status, created, labels, and deletion{since, finalizers[], holders[], otherObjects,
conditions[], unchecked[]}.`
