//! Checks that run inside the SDK, around each request.

use aws_sdk_elasticloadbalancingv2::config::interceptors::{
    AfterDeserializationInterceptorContextRef, BeforeDeserializationInterceptorContextMut,
    BeforeTransmitInterceptorContextRef,
};
use aws_sdk_elasticloadbalancingv2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_elasticloadbalancingv2::error::BoxError;
use aws_smithy_types::body::SdkBody;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Limited, StreamBody};
use xmlparser::{ElementEnd, Token, Tokenizer};

use super::error::AwsError;
use crate::app::balancer::buffer::Allowance;
use crate::app::balancer::call::LARGEST_REPLY;
use crate::app::fence::Fence;

/// Asks the fence last of all: after the rate limit, and after any wait for credentials.
#[derive(Debug)]
pub struct Fenced(pub Fence);

impl Intercept for Fenced {
    fn name(&self) -> &'static str {
        "Fenced"
    }

    fn read_before_transmit(
        &self,
        _: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        Ok(self.0.check()?)
    }
}

/// Left alone, the SDK reads a reply of any size, and takes one that breaks off for a shorter list.
#[derive(Debug)]
pub struct WholeReply;

impl Intercept for WholeReply {
    fn name(&self) -> &'static str {
        "WholeReply"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let reply = context.response_mut();
        let body = Limited::new(reply.take_body(), LARGEST_REPLY);
        let frames = stream::unfold(
            (body, Allowance::default()),
            |(mut body, mut allowance)| async {
                let frame = body.frame().await?;
                let data = frame.as_ref().ok().and_then(|frame| frame.data_ref());
                allowance.grow(data.map_or(0, |data| data.len())).await;
                Some((frame, (body, allowance)))
            },
        );
        *reply.body_mut() = SdkBody::from_body_1_x(StreamBody::new(frames.fuse()));
        Ok(())
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let body = context.response().body().bytes().unwrap_or_default();
        if context.output_or_error().is_ok() && !is_well_formed(body) {
            return Err(AwsError::Malformed.into());
        }
        Ok(())
    }
}

/// Whether `body` is XML in which every element is closed.
pub fn is_well_formed(body: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(body) else {
        return false;
    };
    let mut open = Vec::new();
    for token in Tokenizer::from(text) {
        match token {
            Ok(Token::ElementStart { local, .. }) => open.push(local.as_str()),
            Ok(Token::ElementEnd { end, .. }) => match end {
                ElementEnd::Open => {}
                ElementEnd::Empty => drop(open.pop()),
                ElementEnd::Close(_, name) if open.pop() == Some(name.as_str()) => {}
                ElementEnd::Close(..) => return false,
            },
            Ok(_) => {}
            Err(_) => return false,
        }
    }
    open.is_empty()
}
