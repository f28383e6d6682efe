//! Builder methods for option structs.

/// Implements a chainable setter for each listed field: `with_name(field: Type)`, or `with_name(field: Type => Some)`
/// for an optional field. Callers that use the setters are unaffected when the struct gains fields.
#[macro_export]
macro_rules! impl_builder_methods {
    ($name:ident { $($method:ident($field:ident: $type:ty $(=> $wrapper:ident)?),)+ }) => {
        impl $name {$(
            #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
            #[must_use]
            pub fn $method(mut self, $field: $type) -> Self {
                self.$field = $($wrapper)?($field.into());
                self
            }
        )+}
    };
}
