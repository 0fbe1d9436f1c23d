//! Between a released type and the program's own. `From` would make the latter public.

use std::sync::Arc;

pub(super) trait Convert<T> {
    fn convert(&self) -> T;
}

impl<A: Convert<B>, B> Convert<Option<B>> for Option<A> {
    fn convert(&self) -> Option<B> {
        self.as_ref().map(A::convert)
    }
}

impl<A: Convert<B>, B> Convert<Arc<B>> for Arc<A> {
    fn convert(&self) -> Arc<B> {
        Arc::new(A::convert(self))
    }
}

impl<A: Convert<B>, B> Convert<Box<B>> for Box<A> {
    fn convert(&self) -> Box<B> {
        Box::new(A::convert(self))
    }
}

impl<T: ?Sized> Convert<Arc<T>> for Box<T>
where
    Self: Clone,
{
    fn convert(&self) -> Arc<T> {
        self.clone().into()
    }
}

impl<T: ?Sized> Convert<Box<T>> for Arc<T>
where
    Box<T>: for<'a> From<&'a T>,
{
    fn convert(&self) -> Box<T> {
        Box::from(&**self)
    }
}

impl<A: Convert<B>, B> Convert<Vec<B>> for [A] {
    fn convert(&self) -> Vec<B> {
        self.iter().map(A::convert).collect()
    }
}

/// Converts both ways between two structs: the fields that are the same, those that convert, and what
/// only the program's own has.
macro_rules! mirror {
    (@one $from:ty, $to:ty: $($same:ident),*; $($changed:ident),*; $($rest:tt)*) => {
        impl Convert<$to> for $from {
            #[allow(clippy::needless_update)]
            fn convert(&self) -> $to {
                type Other = $to;
                Other {
                    $($same: self.$same.clone(),)*
                    $($changed: self.$changed.convert(),)*
                    $($rest)*
                }
            }
        }
    };
    ($old:ty, $new:ty: $($same:ident),*; $($changed:ident),*; $($rest:tt)*) => {
        mirror!(@one $old, $new: $($same),*; $($changed),*; $($rest)*);
        mirror!(@one $new, $old: $($same),*; $($changed),*;);
    };
}

/// Reads a released kind with the program's own decoder.
macro_rules! decode_as {
    ($old:ty, $new:ty) => {
        impl Wire for $old {
            type Slim = Self;
            const RESOURCE: crate::app::wire::Resource = <$new>::RESOURCE;

            fn decode(json: &str) -> serde_json::Result<Self> {
                Ok(<$new>::decode(json)?.convert())
            }
        }
    };
}
