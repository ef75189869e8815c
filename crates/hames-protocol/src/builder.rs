//! How a struct that may grow is made outside its crate.

/// Gives a `#[non_exhaustive]` struct a `new` that takes the fields without a default, and a setter for each other.
#[macro_export]
macro_rules! builder {
    ($name:ident::new($($needed:ident: $needed_type:ty),*) $(.$field:ident($type:ty))*) => {
        impl $name {
            /// One with these fields, and any others at their defaults.
            pub fn new($($needed: $needed_type),*) -> Self {
                Self { $($needed,)* $($field: Default::default(),)* }
            }

            $(
                #[doc = concat!("Sets `", stringify!($field), "`.")]
                #[must_use]
                pub fn $field(mut self, $field: $type) -> Self {
                    self.$field = $field;
                    self
                }
            )*
        }
    };
}
