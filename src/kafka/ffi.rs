//! The two things that need librdkafka's C interface.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::ClientContext;
use rdkafka::bindings::*;
use rdkafka::client::Client;
use rdkafka::error::IsError;
use rdkafka::message::BorrowedMessage;

#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    Read,
    Write,
}

pub struct Description {
    /// Empty if it has none.
    pub id: String,
    /// `None` if they were not asked for, or the cluster does not tell.
    pub rights: Option<Vec<Right>>,
}

/// `None` if the cluster did not answer.
pub fn describe_topics(
    client: &Client<impl ClientContext>,
    broker: i32,
    topics: &[&str],
    wants_rights: bool,
    timeout: Duration,
) -> Option<BTreeMap<String, Description>> {
    let names: Vec<_> = topics.iter().filter_map(|topic| CString::new(*topic).ok()).collect();
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: librdkafka copies the names. All that the event owns is read before it is destroyed,
    // and each object made here is destroyed once.
    unsafe {
        let collection = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let queue = rd_kafka_queue_new(client.native_ptr());
        let options = rd_kafka_AdminOptions_new(
            client.native_ptr(),
            rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        );
        rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
        rd_kafka_AdminOptions_set_include_authorized_operations(options, wants_rights.into());
        rd_kafka_DescribeTopics(client.native_ptr(), collection, options, queue);
        let event = rd_kafka_queue_poll(queue, timeout.as_millis() as i32);
        let ids = (!event.is_null() && !rd_kafka_event_error(event).is_error()).then(|| {
            let mut count = 0;
            let topics = rd_kafka_DescribeTopics_result_topics(
                rd_kafka_event_DescribeTopics_result(event),
                &mut count,
            );
            let describe = |topic| {
                let id = rd_kafka_TopicDescription_topic_id(topic);
                let is_zero = rd_kafka_Uuid_most_significant_bits(id) == 0
                    && rd_kafka_Uuid_least_significant_bits(id) == 0;
                let text = |pointer| CStr::from_ptr(pointer).to_string_lossy().into_owned();
                let mut count = 0;
                let operations = rd_kafka_TopicDescription_authorized_operations(topic, &mut count);
                let right = |index| match *operations.add(index) {
                    rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_READ => Some(Right::Read),
                    rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE => Some(Right::Write),
                    _ => None,
                };
                let rights = (!operations.is_null()).then(|| (0..count).filter_map(right).collect());
                let id = if is_zero { String::new() } else { text(rd_kafka_Uuid_base64str(id)) };
                (text(rd_kafka_TopicDescription_name(topic)), Description { id, rights })
            };
            (0..count).map(|index| describe(*topics.add(index))).collect()
        });
        rd_kafka_event_destroy(event);
        rd_kafka_AdminOptions_destroy(options);
        rd_kafka_queue_destroy(queue);
        rd_kafka_TopicCollection_destroy(collection);
        ids
    }
}

/// The safe way panics on a name that is not UTF-8, which would stop the task at that record for good.
pub fn each_header(message: &BorrowedMessage, mut each: impl FnMut(&[u8], Option<&[u8]>)) {
    let (mut headers, mut name, mut value, mut size) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
    // SAFETY: the headers, their names and their values live as long as the message.
    unsafe {
        if rd_kafka_message_headers(message.ptr(), &mut headers).is_error() {
            return;
        }
        for index in 0..rd_kafka_header_cnt(headers) {
            rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size);
            each(
                CStr::from_ptr(name).to_bytes(),
                (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), size)),
            );
        }
    }
}
