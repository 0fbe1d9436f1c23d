//! The next write that brings the CA's Secret and the `caBundle` to where they should be.
//!
//! A CA that is replaced, by renewal or by hand, stays in the bundle for [`OVERLAP`], because
//! replicas still serve leaves that it signed.

use std::time::Duration;

use jiff::Timestamp;

use super::authority::Authority;
use super::trust::{Bundle, Callers};
use crate::app::clock;

const OVERLAP: Duration = Duration::from_secs(3600);
const MAX_RETIRED: usize = 8;

/// What the Secret holds.
#[derive(Clone, Default, PartialEq)]
pub struct Stored {
    /// None if it is absent or unusable.
    pub authority: Option<Authority>,
    pub retired: Bundle,
    pub retired_until: Timestamp,
}

pub enum Step {
    /// Write the Secret, for this reason.
    Store(Box<Stored>, &'static str),
    /// Write every webhook's `caBundle`.
    Publish(Bundle),
    /// Nothing is left to write, and this CA signs.
    Settled(Box<Authority>),
}

pub fn next(stored: &Stored, callers: &Callers, now: Timestamp) -> anyhow::Result<Step> {
    let kept = if now < stored.retired_until {
        &stored.retired[..]
    } else {
        &[]
    };
    let replace = |authority: Authority, why| {
        let before = stored.authority.iter().map(|old| &old.certificate);
        let mut retired = Bundle::new();
        for certificate in before.chain(callers.bundles().flatten()).chain(kept) {
            if *certificate != authority.certificate && !retired.contains(certificate) {
                retired.push(certificate.clone());
            }
        }
        retired.truncate(MAX_RETIRED);
        let retired_until = clock::after(now, OVERLAP);
        (
            Stored {
                authority: Some(authority),
                retired,
                retired_until,
            },
            why,
        )
    };
    let store = |(stored, why)| Ok(Step::Store(Box::new(stored), why));

    let Some(authority) = &stored.authority else {
        return store(replace(Authority::generate(now)?, "made a CA"));
    };
    if now >= authority.renewal_due() {
        return store(replace(Authority::generate(now)?, "renewed the CA"));
    }
    if !callers
        .bundles()
        .flatten()
        .any(|trusted| *trusted == authority.certificate)
    {
        let adopted = replace(
            authority.clone(),
            "kept the bundle's other CAs for the overlap",
        );
        if adopted
            .0
            .retired
            .iter()
            .any(|certificate| !kept.contains(certificate))
        {
            return store(adopted);
        }
    }
    let wanted = [std::slice::from_ref(&authority.certificate), kept].concat();
    if callers.bundles().all(|bundle| *bundle == wanted) {
        Ok(Step::Settled(Box::new(authority.clone())))
    } else {
        Ok(Step::Publish(wanted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    struct World {
        stored: Stored,
        callers: Callers,
        now: Timestamp,
    }

    impl World {
        fn installed() -> Self {
            let callers = Callers(vec![("a.b.svc".into(), Vec::new()); 2]);
            let mut world = Self {
                stored: Stored::default(),
                callers,
                now: Timestamp::now(),
            };
            assert_eq!(world.settle(), 2);
            world
        }

        /// Makes each write, and counts them.
        fn settle(&mut self) -> usize {
            for writes in 0..5 {
                match next(&self.stored, &self.callers, self.now).unwrap() {
                    Step::Store(stored, _) => self.stored = *stored,
                    Step::Publish(bundle) => self.set_bundle(&bundle),
                    Step::Settled(_) => return writes,
                }
            }
            panic!("the writes never end");
        }

        fn set_bundle(&mut self, bundle: &Bundle) {
            self.callers
                .0
                .iter_mut()
                .for_each(|(_, old)| old.clone_from(bundle));
        }

        fn wait(&mut self, span: Duration) {
            self.now = clock::after(self.now, span);
        }

        fn ca(&self) -> Authority {
            self.stored.authority.clone().unwrap()
        }

        fn trusts(&self, ca: &Authority) -> bool {
            let leaf = ca.issue(&self.callers.names()).unwrap();
            self.callers.trust(&leaf, self.now).is_ok()
        }
    }

    #[test]
    fn nothing_is_written_until_two_thirds_of_a_year_have_passed() {
        let mut world = World::installed();
        world.wait(243 * DAY);
        assert_eq!(world.settle(), 0);
        world.wait(DAY);
        assert_eq!(world.settle(), 2);
    }

    #[test]
    fn however_the_ca_is_replaced_the_old_one_is_trusted_for_the_overlap_and_no_longer() {
        let ways: [fn(&mut World); 3] = [
            |renewed| renewed.wait(300 * DAY),
            |deleted| deleted.stored = Stored::default(),
            |swapped| swapped.stored.authority = Authority::generate(swapped.now).ok(),
        ];
        for replace in ways {
            let mut world = World::installed();
            let old = world.ca();
            replace(&mut world);
            world.settle();
            assert!(world.ca() != old && world.trusts(&world.ca()) && world.trusts(&old));

            world.wait(OVERLAP / 2);
            world.set_bundle(&Vec::new());
            assert_eq!(world.settle(), 1);
            assert!(world.trusts(&world.ca()) && world.trusts(&old));

            world.wait(OVERLAP / 2);
            world.settle();
            assert!(world.trusts(&world.ca()) && !world.trusts(&old));
        }
    }

    #[test]
    fn a_bundle_full_of_strangers_is_repaired() {
        let mut world = World::installed();
        let stranger = |_| Authority::generate(world.now).unwrap().certificate;
        let strangers = (0..MAX_RETIRED + 3).map(stranger).collect();
        world.set_bundle(&strangers);
        world.settle();
        assert!(world.trusts(&world.ca()));
    }
}
