//! The subjects that need reconciling: now, or at a set time.
//!
//! Namespaces take turns, one subject each, so that one's backlog delays another by little.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use crate::app::controller::protocol::Subject;
use crate::app::model::key::Name;
use crate::app::model::turns::Turns;

/// A subject, and the namespace whose turn it uses. That is empty for the cluster's own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Work {
    pub namespace: Name,
    pub subject: Subject,
}

/// A pool or a poll is in no namespace. Whoever queues one says whose work it is.
impl From<Subject> for Work {
    fn from(subject: Subject) -> Self {
        use Subject::*;
        let namespace = match &subject {
            Service(key) | Slices(key) | Group(key) | Pod(key) | Nudge(key) => {
                key.namespace.clone()
            }
            Namespace(name) => name.clone(),
            Nodes | Records | Pool(_) | Poll(_) | Balancer(_) => Name::default(),
        };
        Self { namespace, subject }
    }
}

#[derive(Debug, Default)]
pub struct Queue {
    due: Turns<Subject, ()>,
    timers: BTreeSet<(Timestamp, Arc<Work>)>,
    timer_of: HashMap<Arc<Work>, Timestamp>,
}

impl Queue {
    pub fn add(&mut self, work: impl Into<Work>) {
        let Work { namespace, subject } = work.into();
        self.due.insert(namespace, subject, ());
    }

    /// Adds `work` at `time`, unless it is reconciled sooner: each reconcile sets its timer anew.
    pub fn add_at(&mut self, time: Timestamp, work: &Work) {
        if self.timer_of.get(work).is_none_or(|set| time < *set) {
            self.cancel_timer(work);
            let work = Arc::new(work.clone());
            self.timer_of.insert(work.clone(), time);
            self.timers.insert((time, work));
        }
    }

    fn cancel_timer(&mut self, work: &Work) {
        if let Some((work, time)) = self.timer_of.remove_entry(work) {
            self.timers.remove(&(time, work));
        }
    }

    pub fn fire_timers(&mut self, now: Timestamp) {
        while self.next_timer().is_some_and(|time| time <= now)
            && let Some((_, work)) = self.timers.pop_first()
        {
            self.timer_of.remove(&work);
            self.add(Arc::unwrap_or_clone(work));
        }
    }

    /// The first subject of the namespace whose turn it is.
    pub fn next(&mut self) -> Option<Work> {
        let (namespace, subject, ()) = self.due.pop(|_| true)?;
        let work = Work { namespace, subject };
        self.cancel_timer(&work);
        Some(work)
    }

    /// Takes `work` out of turn, if it is due.
    pub fn remove(&mut self, work: &Work) -> bool {
        let was_due = self.due.remove(&work.namespace, &work.subject).is_some();
        if was_due {
            self.cancel_timer(work);
        }
        was_due
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|timer| timer.0)
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app::fixtures::{at, key};
    use crate::app::model::key::Key;

    fn drain(queue: &mut Queue) -> Vec<Subject> {
        std::iter::from_fn(|| queue.next())
            .map(|work| work.subject)
            .collect()
    }

    #[test]
    fn a_subject_comes_once_and_after_those_that_it_depends_on() {
        let (pod, service) = (Subject::Pod(key("a")), Subject::Service(key("z")));
        let mut queue = Queue::default();
        for subject in [&pod, &service, &pod] {
            queue.add(subject.clone());
        }
        assert_eq!(drain(&mut queue), [service, pod]);
        assert!(queue.is_idle());
    }

    #[test]
    fn a_namespace_waits_for_one_subject_of_anothers_backlog() {
        for busy in ["a", "z"] {
            let mut queue = Queue::default();
            for number in 0..1000 {
                queue.add(Subject::Service(Key::new(busy, number.to_string())));
            }
            queue.next();
            queue.add(Subject::Pod(key("web-1")));
            assert!(drain(&mut queue)[..2].contains(&Subject::Pod(key("web-1"))));
        }
    }

    #[test]
    fn the_earliest_timer_stands_until_its_subject_is_reconciled() {
        let (mut queue, work) = (Queue::default(), Work::from(Subject::Pod(key("a"))));
        for second in [9, 5, 7] {
            queue.add_at(at(second), &work);
        }
        queue.fire_timers(at(4));
        assert!(queue.is_idle());
        queue.fire_timers(at(5));
        assert_eq!((drain(&mut queue).len(), queue.next_timer()), (1, None));

        queue.add_at(at(9), &work);
        queue.add(work.clone());
        assert_eq!((queue.next(), queue.next_timer()), (Some(work), None));
    }
}
