// Every model, by module. `main.rs` and `run.rs` each define the macro. A model that is missing here is dead code.
models! {
    channels {
        values_arrive_in_order_before_close,
        last_of_two_senders_closes,
        send_racing_with_close_is_received_or_fails,
        receiver_drop_wakes_senders_and_drops_values,
        timeouts_lose_no_value,
        timed_out_receiver_leaves_value_to_next,
        select_takes_one_of_two_values,
        crossed_selects_choose_same_channel,
        timed_out_select_sends_nothing,
        inline_timer_loses_no_value,
        abandoned_reservation_leaves_capacity_to_next_sender,
        reservation_racing_with_close_is_filled_or_fails,
        eager_select_sender_transfers_value_once,
        eager_select_sender_outlives_channel_in_its_value,
    }
    descriptors {
        reader_misses_no_edge,
        woken_reader_forwards_event_to_next,
        failed_reader_forwards_event_to_next,
        timed_out_reader_leaves_event_to_next,
        close_fails_reader_and_releases_descriptor_after_it,
        use_happens_before_release,
        one_of_two_closes_succeeds,
        earlier_deadline_interrupts_reader,
        cancelled_context_interrupts_reader,
        write_lock_excludes_and_hands_off,
        write_lock_skips_timed_out_writer,
        close_interrupts_writer_that_waits_for_lock,
        future_misses_no_edge,
        unpolled_future_leaves_event_to_reader,
        close_wakes_future,
        event_deadline_and_drop_release_waker_once,
        unlock_wakes_future_that_writes,
        shard_with_descriptor_stays_in_active_mask,
        poller_wakes_task_for_event,
    }
    fd_table {
        entry_does_not_rely_on_foreign_registration,
        entry_does_not_delete_foreign_registration,
        close_during_move_keeps_descriptor_counts,
    }
    futex_table {
        wake_reaches_waiter_of_old_value,
        colliding_words_keep_their_own_waiters,
        timed_out_waiter_leaves_wake_to_next,
        deferred_wakes_reach_their_waiters,
        sweep_and_wake_claim_waiter_once,
    }
    handoff {
        blocking_call_hands_off_and_regains_proc,
        wakeup_reaches_parking_pinned_task,
        parked_pinned_task_leaves_proc_to_injected_task,
        refused_handoff_leaves_proc_to_queued_task,
        pinned_task_yields_at_thread_cap,
        task_that_ends_pinned_leaves_proc_to_injected_task,
    }
    idle {
        injected_task_reaches_parking_worker,
        searcher_that_finds_work_wakes_next_worker,
        spawned_task_is_stolen_from_busy_proc,
        overflowed_task_is_stolen_from_busy_proc,
        subtask_is_stolen_from_busy_proc,
        searcher_takes_backlog_task_and_injected_task,
        searcher_wakes_next_worker_for_backlog_task,
        displaced_started_task_reaches_parking_worker,
        displaced_unstarted_task_reaches_parking_worker,
        injected_task_finds_proc_that_is_being_enabled,
        task_left_on_disabled_proc_is_found,
        proc_enabled_during_adoption_gets_worker,
        proc_released_during_adoption_loses_no_task,
        exiting_worker_loses_no_notification,
        spawner_starts_worker_when_none_is_parked,
        parking_worker_serves_pending_thread_request,
        spawner_retries_after_os_refuses_thread,
        poller_wakes_for_timer_armed_while_it_parks,
        poller_wakes_for_timer_armed_while_its_deadline_passes,
    }
    joining {
        joiner_gets_result,
        detached_result_is_dropped_once,
        polled_handle_can_be_dropped,
        awaited_handle_wakes_its_waker,
        join_timeout_returns_result_or_joinable_handle,
        join_timeout_is_woken_before_its_deadline,
        joiner_or_thief_runs_task_once,
        scope_waits_for_child_of_child,
        scope_waits_for_child_that_sibling_joins,
        scope_waits_for_child_that_joins_itself,
        wake_of_stackless_task_is_followed_by_poll,
    }
    locks {
        mutex_excludes_and_wakes,
        mutex_wakes_each_waiter,
        mutex_is_handed_off_to_starving_waiter,
        mutex_is_not_handed_off_to_timed_out_waiter,
        writer_excludes_readers,
        writer_excludes_sharded_readers,
        timed_out_writer_admits_readers,
        unlocking_readers_do_not_hide_parked_reader,
        upgrade_and_downgrade_admit_no_writer,
        recursive_reader_overtakes_waiting_writer,
        condvar_misses_no_notification,
        notification_skips_timed_out_waiter,
        semaphore_conserves_permits,
        timed_out_large_request_admits_small_one,
        cancelled_request_loses_no_permit,
        cancel_ends_wait_for_permit,
        once_lock_is_set_once_and_wakes_all,
        barrier_separates_rounds,
    }
    monitor {
        blocked_task_loses_its_proc,
        task_runs_after_pause_of_only_proc,
        section_entry_and_retake_do_not_share_proc,
        entering_worker_or_retaking_monitor_sees_the_other,
        refused_heavy_fence_retakes_nothing,
        taking_proc_wakes_parking_monitor,
        preempted_task_and_queued_task_share_one_proc,
        switched_out_task_and_queued_task_share_one_worker,
        reserve_runs_preempted_task_during_walk,
    }
    monitor_parking {
        monitor_sees_busy_proc_or_is_unparked,
    }
    primitives {
        parker_keeps_notification_after_timeout_and_can_be_freed_at_once,
        parker_misses_no_concurrent_unpark,
        spin_lock_excludes,
        bit_set_member_is_taken_once_with_earlier_writes,
    }
    resume {
        stack_is_modified_only_between_runs,
    }
    stop_the_world {
        task_that_enters_section_waits_for_walk,
        waking_worker_waits_for_walk,
        waking_pinned_task_waits_for_walk,
        two_walks_exclude_each_other,
        refused_heavy_fence_fails_walk_and_stops_no_worker,
    }
    switch {
        external_thread_wakes_task_before_its_context_is_saved,
        two_tasks_wake_each_other_on_two_workers,
        timeout_or_wakeup_resumes_task_once,
        yielding_task_keeps_its_writes_when_stolen,
    }
    timers {
        function_runs_unless_stop_returns_true,
        reset_timer_does_not_fire_early,
        dropped_timer_still_runs_its_function,
        deadline_or_cancel_sets_error_once,
        child_outlives_dropped_expiring_parent,
        cancel_reaches_descendant_that_is_being_created,
        hook_finds_every_descendant_cancelled,
        done_is_closed_once_error_is_set,
        done_returns_closed_channel_once_parent_is_done,
        done_returns_closed_channel_while_another_call_creates_it,
        receiver_outlives_dropped_context,
        cancel_closes_the_channel_of_racing_done_calls,
        sharded_done_is_closed_once_error_is_set,
    }
    waiting {
        waker_or_deadline_ends_wait,
        wait_group_orders_work_before_wait,
        reused_wait_group_wakes_no_waiter_early,
    }
}
