//! Which group a pod says that it belongs to.

use crate::app::model::key::Name;
use crate::app::model::labels::Labels;
use crate::app::model::names::{self, GROUP, GROUP_BY, GROUP_SIZE, KUEUE_GROUP, KUEUE_SIZE};
use crate::app::model::settings::annotations::problem;

/// What a pod's labels and annotations say of a group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Membership {
    /// The group as the pod names it.
    pub group: Option<Name>,
    /// The name of the group's ReadinessGroup.
    pub object: Option<Name>,
    /// A member without one counts towards the group, and gets no gate.
    pub size: Option<u32>,
    /// It is a member by Kueue's keys, which count only where the Namespace says so.
    pub by_kueue: bool,
    pub problem: Option<String>,
    /// The StatefulSet that owns the pod.
    pub stateful_set: Option<Name>,
}

impl Membership {
    /// `None` for the pods, nearly all, that say nothing of groups.
    pub fn read<'a>(
        labels: &'a Labels,
        annotation: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<Self> {
        let label = annotation(GROUP_BY).map_or(GROUP, str::trim);
        let own = (labels.get(label), annotation(GROUP_SIZE));
        let kueue = (
            annotation(KUEUE_GROUP).or_else(|| labels.get(KUEUE_GROUP)),
            annotation(KUEUE_SIZE),
        );
        let by_kueue = own == (None, None);
        let ((group, written), name_key, size_key) = if by_kueue {
            (kueue, KUEUE_GROUP, KUEUE_SIZE)
        } else {
            (own, label, GROUP_SIZE)
        };
        let group = group.filter(|group| !group.is_empty());
        group.or(written)?;

        let size = written
            .and_then(|size| size.trim().parse::<i32>().ok())
            .filter(|size| *size > 0);
        let problem = written.and_then(|written| match (group, size) {
            (_, None) => Some(problem(size_key, written, "expected a positive whole number; the pod gets no group gate")),
            (None, _) => {
                let label = names::one_line(name_key, 100);
                Some(problem(size_key, written, &format!("expected with the label {label}, which names the group; the pod gets no group gate")))
            }
            _ => None,
        });
        let object = group.map(|group| {
            if names::is_object_name(group) {
                group.to_owned()
            } else {
                names::derived(group)
            }
        });
        Some(Self {
            group: group.map(|group| names::one_line(group, 253).into()),
            object: object.map(Name::from),
            size: group.and(size).map(i32::unsigned_abs),
            by_kueue,
            problem,
            stateful_set: None,
        })
    }

    /// Whether it means anything, given the Namespace's `kueue-groups`.
    pub fn counts(&self, kueue_groups: bool) -> bool {
        kueue_groups || !self.by_kueue
    }
}
