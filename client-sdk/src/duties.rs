//! An operator's requests about webhooks, bridges and web services, which the cloud runs.

use tidings_wire::admin::{
    Answer, Bridge, BridgeInfo, BridgeStatus, DutyInfo, Request, SoapInfo, SoapResource, WebhookInfo, WebhookOptions,
};

use crate::Error;
use crate::admin::{Admin, ask};
use crate::keys::another_answer;

impl Admin {
    /// Makes a webhook, which runs as this client's identity. Unless `options` gives a secret, the answer has a
    /// generated one, which nothing shows again.
    pub async fn create_webhook(&self, name: &str, options: WebhookOptions) -> Result<WebhookInfo, Error> {
        let request = Request::CreateWebhook { name: name.to_owned(), options: Box::new(options) };
        ask!(self, request, Answer::Webhook(info) => *info)
    }

    /// Changes what `options` gives. The cursor stays where it is, and a back-off ends.
    pub async fn set_webhook(&self, name: &str, options: WebhookOptions) -> Result<WebhookInfo, Error> {
        let request = Request::SetWebhook { name: name.to_owned(), options: Box::new(options) };
        ask!(self, request, Answer::Webhook(info) => *info)
    }

    /// Deletes a webhook, with the messages that it has yet to send.
    pub async fn delete_webhook(&self, name: &str) -> Result<(), Error> {
        ask!(self, Request::DeleteWebhook { name: name.to_owned() }, Answer::Done => ())
    }

    /// One webhook.
    pub async fn webhook(&self, name: &str) -> Result<WebhookInfo, Error> {
        ask!(self, Request::ShowWebhook { name: name.to_owned() }, Answer::Webhook(info) => *info)
    }

    /// Every webhook that this client may see, by name.
    pub async fn webhooks(&self) -> Result<Vec<WebhookInfo>, Error> {
        let page = |after| async move { ask!(self, Request::ListWebhooks { after }, Answer::Webhooks(page) => page) };
        all_pages(page, |info| &info.duty).await
    }

    /// Lets webhooks post to this URL and to the paths below it. Returns all that are allowed.
    pub async fn allow_destination(&self, url: &str) -> Result<Vec<String>, Error> {
        ask!(self, Request::AllowDestination { url: url.to_owned() }, Answer::Destinations(all) => all)
    }

    /// Takes a URL off that list. Webhooks that needed it keep their messages, and wait.
    pub async fn disallow_destination(&self, url: &str) -> Result<Vec<String>, Error> {
        ask!(self, Request::DisallowDestination { url: url.to_owned() }, Answer::Destinations(all) => all)
    }

    /// Where webhooks may post.
    pub async fn destinations(&self) -> Result<Vec<String>, Error> {
        ask!(self, Request::ListDestinations, Answer::Destinations(all) => all)
    }

    /// Declares a bridge, which runs as this client's identity.
    pub async fn create_bridge(&self, name: &str, bridge: Bridge) -> Result<BridgeInfo, Error> {
        let request = Request::CreateBridge { name: name.to_owned(), bridge: Box::new(bridge) };
        ask!(self, request, Answer::Bridge(info) => *info)
    }

    /// Replaces a bridge's definition. The cursor of an outgoing one stays where it is.
    pub async fn set_bridge(&self, name: &str, bridge: Bridge) -> Result<BridgeInfo, Error> {
        let request = Request::SetBridge { name: name.to_owned(), bridge: Box::new(bridge) };
        ask!(self, request, Answer::Bridge(info) => *info)
    }

    /// Deletes a bridge, with the messages that it has yet to send.
    pub async fn delete_bridge(&self, name: &str) -> Result<(), Error> {
        ask!(self, Request::DeleteBridge { name: name.to_owned() }, Answer::Done => ())
    }

    /// Has a bridge that this client runs listed with the others, until its connection ends.
    #[doc(hidden)]
    pub async fn report_bridge(&self, name: &str, bridge: Bridge, status: BridgeStatus) -> Result<(), Error> {
        let (name, bridge, status) = (name.to_owned(), Box::new(bridge), Box::new(status));
        ask!(self, Request::ReportBridge { name, bridge, status }, Answer::Done => ())
    }

    /// One bridge.
    pub async fn bridge(&self, name: &str) -> Result<BridgeInfo, Error> {
        ask!(self, Request::ShowBridge { name: name.to_owned() }, Answer::Bridge(info) => *info)
    }

    /// Every bridge that this client may see, declared or in the foreground, by name.
    pub async fn bridges(&self) -> Result<Vec<BridgeInfo>, Error> {
        let page = |after| async move { ask!(self, Request::ListBridges { after }, Answer::Bridges(page) => page) };
        all_pages(page, |info| &info.duty).await
    }

    /// Declares an intermediary before a SOAP service, which runs as this client's identity.
    pub async fn create_soap_proxy(&self, name: &str, proxy: SoapResource) -> Result<SoapInfo, Error> {
        let request = Request::CreateSoapProxy { name: name.to_owned(), proxy: Box::new(proxy) };
        ask!(self, request, Answer::Soap(info) => *info)
    }

    /// Replaces a proxy's definition. The messages that wait in it stay.
    pub async fn set_soap_proxy(&self, name: &str, proxy: SoapResource) -> Result<SoapInfo, Error> {
        let request = Request::SetSoapProxy { name: name.to_owned(), proxy: Box::new(proxy) };
        ask!(self, request, Answer::Soap(info) => *info)
    }

    /// Deletes something that the SOAP gateway keeps, with the messages that wait in it.
    pub async fn delete_soap(&self, name: &str) -> Result<(), Error> {
        ask!(self, Request::DeleteSoap { name: name.to_owned() }, Answer::Done => ())
    }

    /// One subscription, pull point, registration or proxy of the SOAP gateway.
    pub async fn soap_resource(&self, name: &str) -> Result<SoapInfo, Error> {
        ask!(self, Request::ShowSoap { name: name.to_owned() }, Answer::Soap(info) => *info)
    }

    /// All of those that this client may see, by name.
    pub async fn soap_resources(&self) -> Result<Vec<SoapInfo>, Error> {
        let page = |after| async move { ask!(self, Request::ListSoap { after }, Answer::Soaps(page) => page) };
        all_pages(page, |info| &info.duty).await
    }
}

async fn all_pages<T, Page: Future<Output = Result<Vec<T>, Error>>>(
    page_after: impl Fn(Option<String>) -> Page,
    duty: fn(&T) -> &DutyInfo,
) -> Result<Vec<T>, Error> {
    let mut all = Vec::new();
    loop {
        let after = all.last().map(|info| duty(info).name.clone());
        match page_after(after).await? {
            page if page.is_empty() => return Ok(all),
            page => all.extend(page),
        }
    }
}
