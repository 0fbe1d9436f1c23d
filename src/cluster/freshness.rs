//! Checks the index against the API server.
//!
//! A new leader's watches may be behind its predecessor's. Pods that it has not heard of yet would
//! look to it like pods that are gone, so it checks before it takes out any target that it inherited.

use futures::{StreamExt, TryStreamExt, stream};

use super::api::{Api, Error};
use crate::app::index::Change;
use crate::app::model::pod::Pod;
use crate::app::model::service::{Namespace, Node, Service};

const CONCURRENCY: usize = 8;

/// Fails unless a live read bears out each of them.
pub async fn verify(api: &Api, beliefs: &[Change]) -> Result<(), Error> {
    stream::iter(beliefs)
        .map(Ok)
        .try_for_each_concurrent(CONCURRENCY, |belief| check(api, belief))
        .await
}

async fn check(api: &Api, belief: &Change) -> Result<(), Error> {
    let holds = match belief {
        Change::Namespace(key, cached) => {
            api.get::<Namespace>(key).await?.as_ref() == cached.as_deref()
        }
        Change::Service(key, cached) => {
            api.get::<Service>(key).await?.as_ref() == cached.as_deref()
        }
        Change::Node(key, cached) => api.get::<Node>(key).await?.as_ref() == cached.as_deref(),
        Change::Pod(key, cached) => {
            let live = api.get::<Pod>(key).await?.map(Pod::bounded);
            is_no_fitter(live.as_ref(), cached.as_deref())
        }
        _ => true,
    };
    holds.then_some(()).ok_or(Error::Unconfirmed)
}

/// A pod that has gone further on its way out confirms its removal. Otherwise the pods of a large
/// scale-down would fail the check in turn, while the rest waited in the pool.
pub(crate) fn is_no_fitter(live: Option<&Pod>, cached: Option<&Pod>) -> bool {
    live.is_none_or(|live| {
        cached.is_some_and(|cached| {
            live.looks_like(cached) || (live.uid == cached.uid && cached.is_leaving())
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::app::fixtures::*;
    use crate::app::index::{Index, beliefs};

    #[test]
    fn only_a_pod_that_may_be_serving_stops_its_removal() {
        let [serving, unready, leaving, stopped, namesake] = [
            pod(1),
            condition(pod(1), "ContainersReady", false),
            terminating(pod(1)),
            condition(terminating(pod(1)), "ContainersReady", false),
            with(pod(1), json!({"metadata": {"uid": "new"}})),
        ]
        .map(|pod| read::<Pod>(&pod));
        assert!(is_no_fitter(None, Some(&leaving)));
        assert!(is_no_fitter(Some(&stopped), Some(&leaving)));
        assert!(is_no_fitter(Some(&unready), Some(&unready)));
        assert!(!is_no_fitter(Some(&serving), Some(&unready)));
        assert!(!is_no_fitter(Some(&serving), None));
        assert!(!is_no_fitter(Some(&namesake), Some(&leaving)));
    }

    #[test]
    fn a_node_that_the_index_has_not_heard_of_is_read_too() {
        let mut index = Index::default();
        let pod = read::<Pod>(&with(pod(1), json!({"spec": {"nodeName": "new"}})));
        index.apply(Change::Pod(key("web-1"), Some(pod)));
        let beliefs = beliefs(&index, [key("web-1")], []);
        assert!(matches!(beliefs.last(), Some(Change::Node(node, None)) if &*node.name == "new"));
    }
}
