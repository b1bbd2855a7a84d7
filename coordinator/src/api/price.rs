//! The handlers of `PriceService`.

use regatta_proto::v1::{self, price_service_server::PriceService};
use regatta_shared::{compare::prices, wire::Wire as _};
use tonic::{Request, Response};

use super::Reply;
use crate::{
    error::{Error, read},
    ops::Coordinator,
};

#[tonic::async_trait]
impl PriceService for Coordinator {
    async fn set_price(
        &self,
        request: Request<v1::SetPriceRequest>,
    ) -> Reply<v1::SetPriceResponse> {
        let request = request.into_inner();
        let per_hour = prices::check(request.per_hour).map_err(Error::from)?;
        let price = self.store.set_price(read(request.target)?, per_hour).await?;
        Ok(Response::new(v1::SetPriceResponse { price: price.into_wire() }))
    }

    async fn list_prices(
        &self,
        _: Request<v1::ListPricesRequest>,
    ) -> Reply<v1::ListPricesResponse> {
        let prices = self.store.list_prices().await?;
        Ok(Response::new(v1::ListPricesResponse { prices: prices.into_wire() }))
    }

    async fn remove_price(
        &self,
        request: Request<v1::RemovePriceRequest>,
    ) -> Reply<v1::RemovePriceResponse> {
        let target: prices::Target = read(request.into_inner().target)?;
        let price = self.store.remove_price(&target).await?;
        Ok(Response::new(v1::RemovePriceResponse { price: price.into_wire() }))
    }
}
