//! A Service's plan.

use std::sync::Arc;

use super::catalog::{Catalog, Settings};
use super::convert::Convert;
use super::pod::Pod;
use super::service::{Namespace, Service};
use crate::app::model::settings::plan::{self as own, Fault, Judge};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub service: Arc<Service>,
    pub settings: Settings,
    pub judge: Judge,
}

mirror!(Plan, own::Plan: judge; service, settings;);

impl Plan {
    pub fn new(catalog: &Catalog, service: &Arc<Service>) -> Self {
        own::Plan::new(&catalog.own, &service.convert()).convert()
    }

    pub fn fault(&self) -> Option<&Fault> {
        match &self.judge {
            Judge::Misconfigured(fault) => Some(fault),
            _ => None,
        }
    }

    pub fn pool_is_a_default(&self) -> bool {
        self.convert().pool_is_a_default()
    }

    pub fn has_port_for(&self, pod: &Pod) -> bool {
        self.convert().has_port_for(&pod.convert())
    }

    pub fn problems(&self, catalog: &Catalog) -> Vec<String> {
        self.convert().problems(&catalog.own)
    }
}

pub fn namespace_problems(catalog: &Catalog, namespace: &Namespace) -> Vec<String> {
    own::namespace_problems(&catalog.own, &namespace.convert())
}
