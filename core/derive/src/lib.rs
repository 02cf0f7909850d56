//! `#[derive(Row)]`. Use it through the `deltabus` crate, which documents it.
#![forbid(unsafe_code)]

mod index;
mod labels;

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, Field, Fields, Result, parse_macro_input};

/// Makes a `Pod` struct a row. See the `Row` trait.
#[proc_macro_derive(Row, attributes(row))]
pub fn derive_row(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    expand(&input).unwrap_or_else(Error::into_compile_error).into()
}

/// Lets an enum be a field of a row. See the `Labels` trait.
#[proc_macro_derive(Labels, attributes(label))]
pub fn derive_labels(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    labels::expand(&input).unwrap_or_else(Error::into_compile_error).into()
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Plain,
    Key,
    Order,
}

/// Reads a field's attributes, and adds any index that they declare to `indexes`.
fn role(field: &Field, indexes: &mut Vec<index::Index>) -> Result<Role> {
    let mut role = Role::Plain;
    let indexes_before = indexes.len();
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("row")) {
        attribute.parse_nested_meta(|meta| {
            if let Some(is_unique) = index::is_unique(&meta) {
                indexes.push(index::on_field(field, is_unique));
                return Ok(());
            }
            role = match meta.path.get_ident() {
                Some(word) if word == "key" => Role::Key,
                Some(word) if word == "order" => Role::Order,
                _ => return Err(meta.error("expected `key`, `order`, `index` or `unique`")),
            };
            Ok(())
        })?;
    }
    if role == Role::Order && indexes.len() > indexes_before {
        let message =
            "index an order's fields on the struct, as in `#[row(index(by_price: order.price))]`";
        return Err(Error::new_spanned(field, message));
    }
    Ok(role)
}

fn fields<'a>(
    input: &'a DeriveInput,
    indexes: &mut Vec<index::Index>,
) -> Result<Vec<(&'a Field, Role)>> {
    if !input.generics.params.is_empty() {
        return Err(Error::new_spanned(&input.generics, "a row cannot be generic"));
    }
    let named = match &input.data {
        Data::Struct(data)
            if matches!(data.fields, Fields::Named(_)) && !data.fields.is_empty() =>
        {
            &data.fields
        }
        _ => return Err(Error::new_spanned(&input.ident, "a row is a struct with named fields")),
    };
    let fields =
        named.iter().map(|field| Ok((field, role(field, indexes)?))).collect::<Result<Vec<_>>>()?;
    for &(field, role) in &fields[1..] {
        if role == Role::Order {
            return Err(Error::new_spanned(field, "the order must be the first field"));
        }
        if role == Role::Key && fields[0].1 == Role::Order {
            return Err(Error::new_spanned(field, "an order row has the key of its order"));
        }
    }
    Ok(fields)
}

/// The type of the key, and statements that copy `key` into the zeroed `row`, if it has fields.
fn key(fields: &[(&Field, Role)]) -> (TokenStream, Option<TokenStream>) {
    if let (Field { ident, .. }, Role::Order) = fields[0] {
        let copy = quote!((row.#ident.instrument, row.#ident.id) = *key;);
        return (quote!(<::deltabus::Order as ::deltabus::Row>::Key), Some(copy));
    }
    let keys = fields.iter().filter(|(_, role)| *role == Role::Key);
    let (names, types): (Vec<_>, Vec<_>) = keys.map(|(field, _)| (&field.ident, &field.ty)).unzip();
    match (&names[..], &types[..]) {
        ([], _) => (quote!(::deltabus::RowId), None),
        ([name], [only]) => (quote!(#only), Some(quote!(row.#name = *key;))),
        _ => (quote!((#(#types),*)), Some(quote!((#(row.#names),*) = *key;))),
    }
}

fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let name = &input.ident;
    let mut indexes = Vec::new();
    let fields = fields(input, &mut indexes)?;
    let is_order = fields[0].1 == Role::Order;
    let members: Vec<_> = fields.iter().map(|&(field, _)| field).collect();
    indexes.extend(index::on_struct(input, &members, is_order)?);
    let (index_specs, index_constants) = index::expand(input, &indexes)?;

    let describe = fields.iter().map(|(Field { ident, ty, .. }, role)| {
        let label = ident.as_ref().map(|ident| ident.unraw().to_string());
        match role {
            Role::Plain
                if let Some(label) = label.as_ref().filter(|label| label.starts_with('_')) =>
            {
                // An order has padding of this name, which its user never sees.
                let label = if is_order && label == "_reserved" { "_reserved_own" } else { label };
                quote!(fields.push(<#ty as ::deltabus::FieldType>::field(#label).padding());)
            }
            Role::Plain => quote!(fields.push(<#ty as ::deltabus::FieldType>::field(#label));),
            Role::Key => quote!(fields.push(<#ty as ::deltabus::FieldType>::field(#label).key());),
            Role::Order => quote!(fields.extend(<#ty as ::deltabus::Row>::fields());),
        }
    });
    let check_offsets = fields.iter().map(|(Field { ident, ty, .. }, _)| {
        quote! {
            assert!(
                ::core::mem::offset_of!(#name, #ident) == offset,
                "a row needs #[repr(C)] and no padding",
            );
            let offset = offset + ::core::mem::size_of::<#ty>();
        }
    });
    let (key_type, copy_key) = key(&fields);
    let probe = match copy_key {
        Some(copy_key) => quote! {
            let mut row: Self = ::deltabus::__private::Zeroable::zeroed();
            #copy_key
            ::deltabus::raw::words_of(&row)
        },
        None => quote!(::deltabus::raw::words_of(key)),
    };
    let book = if is_order { quote!(Orders) } else { quote!(None) };
    let order_row = is_order.then(|| {
        let ident = &fields[0].0.ident;
        quote! {
            impl ::deltabus::OrderRow for #name {
                #[inline]
                fn order(&self) -> ::deltabus::Order {
                    self.#ident
                }
            }
        }
    });

    Ok(quote! {
        impl ::deltabus::Row for #name {
            type Key = #key_type;
            type Words = [u64; ::core::mem::size_of::<#name>().div_ceil(8)];
            const IDENTITY: &'static str =
                concat!(module_path!(), "::", stringify!(#name), ":", line!());
            const BOOK: ::deltabus::raw::BookKind = ::deltabus::raw::BookKind::#book;

            fn fields() -> ::std::vec::Vec<::deltabus::Field> {
                let mut fields = ::std::vec::Vec::new();
                #(#describe)*
                fields
            }

            fn indexes() -> ::std::vec::Vec<::deltabus::IndexSpec> {
                ::std::vec![#(#index_specs),*]
            }

            #[inline]
            fn probe(key: &Self::Key) -> Self::Words {
                #probe
            }
        }

        impl #name {
            #(#index_constants)*
        }

        #order_row

        const _: () = {
            let offset = 0;
            #(#check_offsets)*
            assert!(::core::mem::size_of::<#name>() == offset, "a row can have no padding");
        };
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_a_row_is_refused_with_the_reason() {
        for (source, reason) in [
            ("enum E { A }", "a struct with named fields"),
            ("struct S(u64);", "a struct with named fields"),
            ("struct S {}", "a struct with named fields"),
            ("struct S<T> { a: T }", "cannot be generic"),
            ("struct S { #[row(primary)] a: u64 }", "expected `key`, `order`, `index` or `unique`"),
            ("struct S { a: u64, #[row(order)] b: Order }", "must be the first field"),
            ("struct S { #[row(order)] a: Order, #[row(key)] b: u64 }", "the key of its order"),
            ("#[row(index(a))] struct S { a: u64 }", "expected `index(NAME: FIELD, ...)`"),
            ("#[row(index(i: b))] struct S { a: u64 }", "no such field"),
            ("#[row(index(i:))] struct S { a: u64 }", "1 to 8 fields"),
            ("#[row(index(i: a))] struct S { #[row(order)] a: Order }", "such as `a.price`"),
            ("struct S { #[row(order, index)] a: Order }", "on the struct"),
            ("struct S { #[row(index, unique)] a: u64 }", "two indexes are named `by_a`"),
        ] {
            let error = expand(&syn::parse_str(source).unwrap()).unwrap_err().to_string();
            assert!(error.contains(reason), "{source}: {error}");
        }
    }
}
