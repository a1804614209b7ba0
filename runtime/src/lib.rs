//! What code compiled by hlolift may call.
