BEGIN TRANSACTION;
CREATE TABLE accounts (
	id INTEGER NOT NULL, 
	name VARCHAR NOT NULL, 
	role VARCHAR NOT NULL, 
	password_hash VARCHAR NOT NULL, 
	is_active BOOLEAN NOT NULL, 
	CONSTRAINT pk_accounts PRIMARY KEY (id), 
	CONSTRAINT uq_accounts_name UNIQUE (name)
);
INSERT INTO "accounts" VALUES(1,'lead','lead','$argon2id$v=19$m=65536,t=3,p=4$aOA01WgYyEa3JtKbtONDIg$NZb8WDGfm+vCZUpE8Ekre0L5RWd6Wdd7ZQedFbcBaqY',1);
INSERT INTO "accounts" VALUES(2,'annotator','annotator','$argon2id$v=19$m=65536,t=3,p=4$aOA01WgYyEa3JtKbtONDIg$NZb8WDGfm+vCZUpE8Ekre0L5RWd6Wdd7ZQedFbcBaqY',1);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0007');
CREATE TABLE audited_images (
	audit_id INTEGER NOT NULL, 
	image_id INTEGER NOT NULL, 
	steps INTEGER NOT NULL, 
	label TEXT NOT NULL, 
	true_positive_count INTEGER, 
	prediction_count INTEGER, 
	object_count INTEGER, 
	CONSTRAINT pk_audited_images PRIMARY KEY (audit_id, image_id), 
	CONSTRAINT fk_audited_images_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
CREATE TABLE box_counts (
	status VARCHAR NOT NULL, 
	iou_bin INTEGER NOT NULL, 
	box_count INTEGER NOT NULL, 
	expected_iou_sum DOUBLE NOT NULL, 
	CONSTRAINT pk_box_counts PRIMARY KEY (status, iou_bin)
);
INSERT INTO "box_counts" VALUES('pending',16,1,0.256);
INSERT INTO "box_counts" VALUES('pending',18,3,0.85199999999999987);
INSERT INTO "box_counts" VALUES('manual',0,4,0.0);
INSERT INTO "box_counts" VALUES('accepted',0,0,0.0);
INSERT INTO "box_counts" VALUES('skipped',16,1,0.251);
CREATE TABLE classes (
	id INTEGER NOT NULL, 
	name VARCHAR NOT NULL, is_retired BOOLEAN DEFAULT '0' NOT NULL, merged_into INTEGER, is_stuff BOOLEAN DEFAULT '0' NOT NULL, former_names JSON DEFAULT '[]' NOT NULL, 
	CONSTRAINT pk_classes PRIMARY KEY (id), 
	CONSTRAINT uq_classes_name UNIQUE (name)
);
INSERT INTO "classes" VALUES(1,'cat',0,NULL,0,'[]');
INSERT INTO "classes" VALUES(2,'dog',0,NULL,0,'[]');
CREATE TABLE conflict_versions (
	id INTEGER NOT NULL, 
	image_id INTEGER NOT NULL, 
	author VARCHAR, 
	created DOUBLE NOT NULL, 
	evidence TEXT NOT NULL, 
	CONSTRAINT pk_conflict_versions PRIMARY KEY (id), 
	CONSTRAINT fk_conflict_versions_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "conflict_versions" VALUES(1,1,'annotator',1800000000.0,'{"marks":[{"at":[20.0,20.0],"class_id":1}]}');
CREATE TABLE credentials (
	id INTEGER NOT NULL, 
	account_id INTEGER NOT NULL, 
	digest VARCHAR NOT NULL, 
	name VARCHAR, 
	expires DOUBLE, 
	CONSTRAINT pk_credentials PRIMARY KEY (id), 
	CONSTRAINT fk_credentials_account_id FOREIGN KEY(account_id) REFERENCES accounts (id), 
	CONSTRAINT uq_credentials_digest UNIQUE (digest)
);
INSERT INTO "credentials" VALUES(1,1,'c99b2abc914e3e2cc060583edf3f13ad3ddb3d5a52ed846824d3e9a144566b78','test',NULL);
INSERT INTO "credentials" VALUES(2,2,'dc9e34909f00401f7bcdec8df4853ef7de16d2107fbc7ad420c3f2ce028c361a','test',NULL);
CREATE TABLE curve_points (
	id INTEGER NOT NULL, 
	label_revision INTEGER NOT NULL, 
	steps INTEGER NOT NULL, 
	seed INTEGER NOT NULL, 
	validation_images INTEGER NOT NULL, 
	recipe VARCHAR NOT NULL, 
	model_file VARCHAR NOT NULL, 
	validation_set VARCHAR, 
	ap DOUBLE, 
	ap50 DOUBLE, 
	class_ap JSON NOT NULL, ap_low DOUBLE, ap_high DOUBLE, active_seconds DOUBLE DEFAULT '0' NOT NULL, boxes DOUBLE DEFAULT '0' NOT NULL, first_clicks DOUBLE DEFAULT '0' NOT NULL, further_clicks DOUBLE DEFAULT '0' NOT NULL, tag_answers DOUBLE DEFAULT '0' NOT NULL, change_sequence INTEGER, validation_ap DOUBLE, new_images INTEGER, 
	CONSTRAINT pk_curve_points PRIMARY KEY (id)
);
INSERT INTO "curve_points" VALUES(1,7,338,0,1,'default','model-8163b6fd9458.pt','038966de',0.0,0.0,'{"1": 0.0}',0.0,0.0,20.0,2.0,0.0,0.0,0.0,NULL,NULL,NULL);
CREATE TABLE "disagreements" (
	image_id INTEGER NOT NULL, 
	box_index INTEGER NOT NULL, 
	class_id INTEGER NOT NULL, 
	score DOUBLE NOT NULL, 
	disagreement TEXT NOT NULL, 
	CONSTRAINT pk_objections PRIMARY KEY (image_id, box_index), 
	CONSTRAINT fk_objections_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
CREATE TABLE drafts (
	image_id INTEGER NOT NULL, 
	active_seconds DOUBLE NOT NULL, 
	evidence TEXT NOT NULL, token VARCHAR DEFAULT '' NOT NULL, version INTEGER DEFAULT '0' NOT NULL, author VARCHAR, sequence INTEGER DEFAULT '0' NOT NULL, 
	CONSTRAINT pk_drafts PRIMARY KEY (image_id), 
	CONSTRAINT fk_drafts_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "drafts" VALUES(7,5.0,'{"marks":[{"at":[5.0,5.0],"class_id":2}]}','a draft',1,'annotator',0);
CREATE TABLE gold_answers (
	author VARCHAR NOT NULL, 
	image_id INTEGER NOT NULL, 
	evidence TEXT NOT NULL, 
	active_seconds DOUBLE NOT NULL, 
	after_revision INTEGER NOT NULL, 
	is_closed BOOLEAN NOT NULL, 
	agreement DOUBLE, 
	CONSTRAINT pk_gold_answers PRIMARY KEY (author, image_id), 
	CONSTRAINT fk_gold_answers_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
CREATE TABLE image_classes (
	image_id INTEGER NOT NULL, 
	class_id INTEGER NOT NULL, 
	marks INTEGER NOT NULL, 
	CONSTRAINT pk_image_classes PRIMARY KEY (image_id, class_id), 
	CONSTRAINT fk_image_classes_image_id FOREIGN KEY(image_id) REFERENCES images (id), 
	CONSTRAINT fk_image_classes_class_id FOREIGN KEY(class_id) REFERENCES classes (id)
);
INSERT INTO "image_classes" VALUES(1,1,1);
INSERT INTO "image_classes" VALUES(1,2,1);
INSERT INTO "image_classes" VALUES(2,1,1);
INSERT INTO "image_classes" VALUES(3,1,1);
INSERT INTO "image_classes" VALUES(3,2,1);
INSERT INTO "image_classes" VALUES(6,1,1);
INSERT INTO "image_classes" VALUES(7,2,1);
INSERT INTO "image_classes" VALUES(4,1,0);
INSERT INTO "image_classes" VALUES(4,2,0);
CREATE TABLE image_counts (
	state VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	is_validation BOOLEAN NOT NULL, 
	is_test BOOLEAN NOT NULL, 
	classes_covered INTEGER NOT NULL, 
	author VARCHAR NOT NULL, 
	images INTEGER NOT NULL, 
	CONSTRAINT pk_image_counts PRIMARY KEY (state, kind, is_validation, is_test, classes_covered, author)
);
INSERT INTO "image_counts" VALUES('finished','boxes',0,0,2,'import',1);
INSERT INTO "image_counts" VALUES('finished','boxes',0,0,2,'lead',1);
INSERT INTO "image_counts" VALUES('finished','boxes',1,0,2,'import',1);
INSERT INTO "image_counts" VALUES('finished','empty',0,0,2,'annotator',1);
INSERT INTO "image_counts" VALUES('finished','points',0,0,2,'annotator',1);
INSERT INTO "image_counts" VALUES('finished','tags',0,0,2,'annotator',1);
INSERT INTO "image_counts" VALUES('unfinished','',0,0,0,'',1);
INSERT INTO "image_counts" VALUES('untouched','',0,0,0,'',1);
CREATE TABLE "image_embeddings" (
	image_id INTEGER NOT NULL, 
	vector BLOB NOT NULL, 
	CONSTRAINT pk_signatures PRIMARY KEY (image_id), 
	CONSTRAINT fk_signatures_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
CREATE TABLE image_scores (
	point_id INTEGER NOT NULL, 
	image_id INTEGER NOT NULL, 
	revision_id INTEGER NOT NULL, 
	proxy JSON NOT NULL, 
	jackknife_ap DOUBLE, 
	CONSTRAINT pk_image_scores PRIMARY KEY (point_id, image_id), 
	CONSTRAINT fk_image_scores_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
CREATE TABLE images (
	id INTEGER NOT NULL, 
	path VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	digest VARCHAR NOT NULL, 
	state VARCHAR NOT NULL, 
	width INTEGER NOT NULL, 
	height INTEGER NOT NULL, 
	skip_count INTEGER NOT NULL, 
	change_sequence INTEGER NOT NULL, 
	classes_covered INTEGER NOT NULL, 
	random_key DOUBLE NOT NULL, 
	is_validation BOOLEAN NOT NULL, 
	revision_id INTEGER, 
	kind VARCHAR, author VARCHAR, lease_owner VARCHAR, task_type VARCHAR, note VARCHAR, returned_to VARCHAR, priority DOUBLE DEFAULT '0' NOT NULL, lease_expires DOUBLE DEFAULT '0' NOT NULL, is_gold BOOLEAN DEFAULT '0' NOT NULL, inspected_change INTEGER DEFAULT '0' NOT NULL, inspected_steps INTEGER DEFAULT '0' NOT NULL, confirmed_revision INTEGER, is_test BOOLEAN DEFAULT '0' NOT NULL, pseudo_label_steps INTEGER, read_error VARCHAR, requeue_reason VARCHAR, auditor VARCHAR, manual_box_count INTEGER DEFAULT '0' NOT NULL, accepted_box_count INTEGER DEFAULT '0' NOT NULL, first_label_change INTEGER, 
	CONSTRAINT pk_images PRIMARY KEY (id), 
	CONSTRAINT uq_images_path UNIQUE (path)
);
INSERT INTO "images" VALUES(1,'images/a.jpg','a.jpg','c11f4eb90ac5f9a8a485c8afd14bd9cc','finished',100,80,0,2,2,0.75438396470669389,0,1,'boxes','import',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,NULL,NULL,NULL,NULL,2,0,0);
INSERT INTO "images" VALUES(2,'images/b.jpg','b.jpg','4cccbeba43c2fc8894df5f3347a11620','finished',100,80,0,3,2,0.29999916121938242,1,2,'boxes','import',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,NULL,NULL,NULL,NULL,1,0,0);
INSERT INTO "images" VALUES(3,'images/c.jpg','c.jpg','6d0d1ed762e3d8eaba9be7d6ed8901be','finished',100,80,0,4,2,0.42598145254568109,0,3,'points','annotator',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,338,NULL,'rejected_box',NULL,0,0,0);
INSERT INTO "images" VALUES(4,'images/d.jpg','d.jpg','d25e1d973da5f23e70eb9d99c97e4f2a','finished',100,80,0,11,2,0.82174858992006605,0,4,'tags','annotator',NULL,NULL,'count the dogs','annotator',0.0,0.0,0,0,0,NULL,0,336,NULL,'sent_back',NULL,0,0,0);
INSERT INTO "images" VALUES(5,'images/e.jpg','e.jpg','f489f20c34fe42769c3e559575643b18','finished',100,80,0,6,2,0.95522988126776198,0,5,'empty','annotator',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,NULL,NULL,NULL,NULL,0,0,0);
INSERT INTO "images" VALUES(6,'images/f.jpg','f.jpg','a9539e694a331e139a5ce3e5ed3a4ed8','finished',100,80,0,8,2,0.66143217154076339,0,7,'boxes','lead',NULL,NULL,NULL,NULL,0.0,0.0,1,0,0,NULL,0,NULL,NULL,NULL,NULL,1,0,0);
INSERT INTO "images" VALUES(7,'images/g.jpg','g.jpg','5eb2b732249896954f19a6174541c6c5','unfinished',100,80,0,9,0,0.3699144837779329,0,NULL,NULL,NULL,'annotator',NULL,NULL,NULL,0.0,1799125921.301579,0,0,0,NULL,0,338,NULL,NULL,NULL,0,0,0);
INSERT INTO "images" VALUES(8,'images/h.jpg','h.jpg','ab5ec2f2d0d0cb7332bc3b7d8f8674d1','untouched',100,80,0,1,0,0.66941469600789105,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,338,NULL,NULL,NULL,0,0,NULL);
CREATE TABLE imports (
	id VARCHAR NOT NULL, 
	title VARCHAR NOT NULL, 
	created DOUBLE NOT NULL, 
	is_undone BOOLEAN NOT NULL, 
	CONSTRAINT pk_imports PRIMARY KEY (id)
);
CREATE TABLE "masks" (
	image_id INTEGER NOT NULL, 
	revision_id INTEGER NOT NULL, 
	steps INTEGER NOT NULL, 
	marks TEXT NOT NULL, 
	CONSTRAINT pk_outlines PRIMARY KEY (image_id), 
	CONSTRAINT fk_outlines_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
CREATE TABLE object_tasks (
	id INTEGER NOT NULL, 
	image_id INTEGER NOT NULL, 
	kind VARCHAR NOT NULL, 
	lease_owner VARCHAR NOT NULL, 
	lease_expires DOUBLE, 
	mark TEXT, 
	detection TEXT NOT NULL, 
	steps INTEGER NOT NULL, 
	CONSTRAINT pk_object_tasks PRIMARY KEY (id), 
	CONSTRAINT fk_object_tasks_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "object_tasks" VALUES(1,4,'refine','lead',NULL,NULL,'{"corners":[0.0,0.0,38.04,26.57],"class_id":1,"score":0.251,"source":"count"}',338);
INSERT INTO "object_tasks" VALUES(2,4,'refine','lead',NULL,NULL,'{"corners":[0.0,20.78,17.42,49.57],"class_id":2,"score":0.256,"source":"tag"}',338);
INSERT INTO "object_tasks" VALUES(3,4,'check','lead',1799332453.0673533,NULL,'{"corners":[0.0,20.78,17.42,49.57],"class_id":2,"score":0.256,"source":"tag"}',338);
CREATE TABLE object_verdicts (
	id INTEGER NOT NULL, 
	task_id INTEGER NOT NULL, 
	token VARCHAR NOT NULL, 
	author VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	verdict VARCHAR NOT NULL, 
	created DOUBLE NOT NULL, 
	active_seconds DOUBLE NOT NULL, 
	expected_iou DOUBLE NOT NULL, 
	iou DOUBLE, 
	mark TEXT, 
	revision_id INTEGER, 
	is_undone BOOLEAN NOT NULL, 
	CONSTRAINT pk_object_verdicts PRIMARY KEY (id), 
	CONSTRAINT fk_object_verdicts_task_id FOREIGN KEY(task_id) REFERENCES object_tasks (id), 
	CONSTRAINT uq_object_verdicts_token UNIQUE (token), 
	CONSTRAINT fk_object_verdicts_revision_id FOREIGN KEY(revision_id) REFERENCES revisions (id)
);
INSERT INTO "object_verdicts" VALUES(1,1,'skipped-object','lead','refine','skip',1799331853.0442483,1.5,0.251,NULL,NULL,NULL,0);
INSERT INTO "object_verdicts" VALUES(2,3,'undone-check','lead','check','draw',1799331853.0664983,6.0,0.256,0.082116946465854324,'{"at":[10.0,10.0,30.0,30.0],"class_id":2}',8,1);
CREATE TABLE proposals (
	image_id INTEGER NOT NULL, 
	box_index INTEGER NOT NULL, 
	class_id INTEGER NOT NULL, 
	expected_iou DOUBLE NOT NULL, status VARCHAR DEFAULT 'pending' NOT NULL, 
	CONSTRAINT pk_proposals PRIMARY KEY (image_id, box_index), 
	CONSTRAINT fk_proposals_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "proposals" VALUES(3,0,1,0.285,'pending');
INSERT INTO "proposals" VALUES(3,1,2,0.282,'pending');
INSERT INTO "proposals" VALUES(4,0,1,0.285,'pending');
INSERT INTO "proposals" VALUES(4,1,1,0.251,'skipped');
INSERT INTO "proposals" VALUES(4,2,2,0.256,'pending');
CREATE TABLE pseudo_labels (
	image_id INTEGER NOT NULL, 
	change_sequence INTEGER NOT NULL, 
	steps INTEGER NOT NULL, 
	label TEXT NOT NULL, import_id VARCHAR, 
	CONSTRAINT pk_pseudo_labels PRIMARY KEY (image_id), 
	CONSTRAINT fk_pseudo_labels_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "pseudo_labels" VALUES(3,4,338,'{"kept":[{"corners":[11.48,7.04,28.56,35.63],"class_id":1,"score":0.285,"source":"point"},{"corners":[52.62,23.68,67.46,54.16],"class_id":2,"score":0.282,"source":"point"}],"dropped":[{"corners":[0.0,21.85,19.81,49.54],"class_id":1,"score":0.358,"dropped":"every marked or counted object already has a box"},{"corners":[62.94,24.69,80.1,57.45],"class_id":1,"score":0.29,"dropped":"every marked or counted object already has a box"},{"corners":[20.26,25.31,46.73,60.72],"class_id":1,"score":0.286,"dropped":"every marked or counted object already has a box"},{"corners":[79.09,8.13,100.0,44.92],"class_id":1,"score":0.275,"dropped":"every marked or counted object already has a box"},{"corners":[2.22,1.18,17.37,27.47],"class_id":1,"score":0.273,"dropped":"every marked or counted object already has a box"},{"corners":[34.48,26.8,54.15,60.24],"class_id":1,"score":0.267,"dropped":"every marked or counted object already has a box"},{"corners":[1.25,5.49,17.2,32.95],"class_id":1,"score":0.259,"dropped":"every marked or counted object already has a box"},{"corners":[38.84,12.89,59.48,49.08],"class_id":1,"score":0.252,"dropped":"every marked or counted object already has a box"},{"corners":[24.46,9.75,42.74,41.99],"class_id":2,"score":0.241,"dropped":"every marked or counted object already has a box"},{"corners":[62.01,36.78,77.46,67.96],"class_id":2,"score":0.24,"dropped":"every marked or counted object already has a box"},{"corners":[25.04,3.39,44.31,34.91],"class_id":1,"score":0.239,"dropped":"every marked or counted object already has a box"},{"corners":[62.05,22.03,78.24,52.4],"class_id":2,"score":0.228,"dropped":"every marked or counted object already has a box"},{"corners":[0.0,23.03,27.02,59.51],"class_id":1,"score":0.223,"dropped":"every marked or counted object already has a box"},{"corners":[13.94,0.0,29.45,18.76],"class_id":2,"score":0.208,"dropped":"every marked or counted object already has a box"},{"corners":[25.25,0.0,41.33,21.79],"class_id":2,"score":0.182,"dropped":"every marked or counted object already has a box"}]}',NULL);
INSERT INTO "pseudo_labels" VALUES(4,11,336,'{"kept":[{"corners":[38.46,3.55,72.74,38.79],"class_id":1,"score":0.285,"source":"count"},{"corners":[0.0,0.0,38.04,26.57],"class_id":1,"score":0.251,"source":"count"},{"corners":[0.0,20.78,17.42,49.57],"class_id":2,"score":0.256,"source":"tag"}],"dropped":[{"corners":[26.7,18.35,44.7,52.51],"class_id":2,"score":0.241,"dropped":"low_score"},{"corners":[59.71,5.18,95.81,45.99],"class_id":1,"score":0.216,"dropped":"all_found"},{"corners":[50.18,0.0,85.87,14.56],"class_id":1,"score":0.214,"dropped":"all_found"},{"corners":[87.79,37.52,100.0,65.61],"class_id":2,"score":0.213,"dropped":"low_score"},{"corners":[37.69,24.81,55.5,58.82],"class_id":2,"score":0.204,"dropped":"low_score"},{"corners":[49.5,43.54,65.78,75.88],"class_id":2,"score":0.202,"dropped":"low_score"},{"corners":[9.86,0.0,45.72,26.55],"class_id":1,"score":0.195,"dropped":"duplicate"}]}',NULL);
INSERT INTO "pseudo_labels" VALUES(7,9,338,'{"kept":[{"corners":[0.0,0.0,11.74,16.81],"class_id":2,"score":0.278,"source":"point"}],"dropped":[{"corners":[42.9,1.84,69.01,35.3],"class_id":1,"score":0.381,"dropped":"nobody has checked this image for the class"},{"corners":[19.43,1.5,41.15,30.51],"class_id":1,"score":0.369,"dropped":"nobody has checked this image for the class"},{"corners":[63.78,8.97,89.59,39.57],"class_id":1,"score":0.359,"dropped":"nobody has checked this image for the class"},{"corners":[18.42,8.53,46.86,40.06],"class_id":1,"score":0.355,"dropped":"nobody has checked this image for the class"},{"corners":[36.45,6.62,58.29,41.58],"class_id":1,"score":0.351,"dropped":"nobody has checked this image for the class"},{"corners":[55.65,0.01,78.75,31.24],"class_id":1,"score":0.35,"dropped":"nobody has checked this image for the class"},{"corners":[35.63,2.5,56.76,33.83],"class_id":1,"score":0.348,"dropped":"nobody has checked this image for the class"},{"corners":[32.41,20.85,56.24,59.17],"class_id":1,"score":0.34,"dropped":"nobody has checked this image for the class"},{"corners":[70.45,0.47,90.33,31.04],"class_id":1,"score":0.328,"dropped":"nobody has checked this image for the class"},{"corners":[76.34,24.97,100.0,57.18],"class_id":1,"score":0.328,"dropped":"nobody has checked this image for the class"},{"corners":[49.07,46.24,85.71,75.54],"class_id":1,"score":0.311,"dropped":"nobody has checked this image for the class"},{"corners":[60.03,14.82,100.0,49.03],"class_id":1,"score":0.31,"dropped":"nobody has checked this image for the class"},{"corners":[24.36,24.42,45.25,57.66],"class_id":1,"score":0.31,"dropped":"nobody has checked this image for the class"},{"corners":[0.0,0.0,25.04,22.19],"class_id":1,"score":0.305,"dropped":"nobody has checked this image for the class"},{"corners":[0.0,12.14,23.33,44.5],"class_id":1,"score":0.305,"dropped":"nobody has checked this image for the class"},{"corners":[52.12,9.83,86.84,42.55],"class_id":1,"score":0.301,"dropped":"nobody has checked this image for the class"},{"corners":[0.0,0.12,25.41,33.76],"class_id":1,"score":0.299,"dropped":"nobody has checked this image for the class"},{"corners":[48.7,3.59,83.51,35.11],"class_id":1,"score":0.299,"dropped":"nobody has checked this image for the class"},{"corners":[65.67,49.47,88.62,77.88],"class_id":1,"score":0.29,"dropped":"nobody has checked this image for the class"},{"corners":[60.7,21.93,85.43,56.44],"class_id":1,"score":0.287,"dropped":"nobody has checked this image for the class"},{"corners":[48.84,0.0,67.02,26.85],"class_id":2,"score":0.284,"dropped":"nobody has checked this image for the class"},{"corners":[16.28,29.41,45.71,64.89],"class_id":1,"score":0.28,"dropped":"nobody has checked this image for the class"},{"corners":[3.04,41.39,16.35,65.96],"class_id":2,"score":0.272,"dropped":"nobody has checked this image for the class"},{"corners":[12.84,21.46,36.47,52.27],"class_id":1,"score":0.271,"dropped":"nobody has checked this image for the class"},{"corners":[15.36,35.06,33.33,64.17],"class_id":1,"score":0.27,"dropped":"nobody has checked this image for the class"},{"corners":[0.36,8.2,34.28,41.07],"class_id":1,"score":0.267,"dropped":"nobody has checked this image for the class"},{"corners":[37.73,8.46,70.07,41.84],"class_id":1,"score":0.266,"dropped":"nobody has checked this image for the class"},{"corners":[23.65,22.86,55.88,54.77],"class_id":1,"score":0.263,"dropped":"nobody has checked this image for the class"},{"corners":[23.7,0.0,39.56,24.56],"class_id":2,"score":0.253,"dropped":"nobody has checked this image for the class"},{"corners":[83.4,0.8,100.0,33.17],"class_id":2,"score":0.248,"dropped":"nobody has checked this image for the class"},{"corners":[8.36,0.0,24.62,20.4],"class_id":1,"score":0.246,"dropped":"nobody has checked this image for the class"},{"corners":[57.2,35.64,76.7,67.95],"class_id":1,"score":0.244,"dropped":"nobody has checked this image for the class"},{"corners":[44.83,27.67,66.0,59.97],"class_id":1,"score":0.242,"dropped":"nobody has checked this image for the class"},{"corners":[35.33,39.03,75.27,71.24],"class_id":1,"score":0.241,"dropped":"nobody has checked this image for the class"},{"corners":[23.35,30.83,60.83,60.55],"class_id":1,"score":0.241,"dropped":"nobody has checked this image for the class"},{"corners":[62.83,0.0,77.17,23.01],"class_id":2,"score":0.236,"dropped":"nobody has checked this image for the class"},{"corners":[36.77,0.0,52.65,25.48],"class_id":2,"score":0.235,"dropped":"nobody has checked this image for the class"},{"corners":[9.72,60.66,26.19,80.0],"class_id":2,"score":0.234,"dropped":"nobody has checked this image for the class"},{"corners":[25.5,37.15,60.2,68.44],"class_id":1,"score":0.227,"dropped":"nobody has checked this image for the class"},{"corners":[73.84,0.0,88.57,22.12],"class_id":2,"score":0.221,"dropped":"nobody has checked this image for the class"},{"corners":[11.23,35.34,49.35,67.53],"class_id":1,"score":0.216,"dropped":"nobody has checked this image for the class"},{"corners":[12.13,41.57,30.93,70.81],"class_id":1,"score":0.214,"dropped":"nobody has checked this image for the class"},{"corners":[85.28,45.65,100.0,71.56],"class_id":2,"score":0.213,"dropped":"nobody has checked this image for the class"},{"corners":[72.34,16.76,100.0,52.28],"class_id":1,"score":0.212,"dropped":"nobody has checked this image for the class"},{"corners":[33.25,29.53,71.58,60.39],"class_id":1,"score":0.21,"dropped":"nobody has checked this image for the class"},{"corners":[37.87,46.41,71.83,76.82],"class_id":1,"score":0.209,"dropped":"nobody has checked this image for the class"},{"corners":[60.01,27.03,96.78,57.2],"class_id":1,"score":0.204,"dropped":"nobody has checked this image for the class"},{"corners":[0.06,45.28,14.78,70.24],"class_id":2,"score":0.203,"dropped":"nobody has checked this image for the class"},{"corners":[27.27,46.81,60.39,75.82],"class_id":1,"score":0.2,"dropped":"nobody has checked this image for the class"},{"corners":[84.24,0.0,99.03,21.6],"class_id":2,"score":0.188,"dropped":"nobody has checked this image for the class"}]}',NULL);
INSERT INTO "pseudo_labels" VALUES(8,1,338,'{"kept":[],"dropped":[{"corners":[2.26,23.44,37.99,51.45],"class_id":1,"score":0.326,"dropped":"score is below the threshold"},{"corners":[46.8,8.33,66.64,41.39],"class_id":1,"score":0.311,"dropped":"score is below the threshold"},{"corners":[0.0,21.43,18.03,45.84],"class_id":1,"score":0.311,"dropped":"score is below the threshold"},{"corners":[56.67,4.1,80.27,38.87],"class_id":1,"score":0.303,"dropped":"score is below the threshold"},{"corners":[23.27,3.35,57.04,34.56],"class_id":1,"score":0.296,"dropped":"score is below the threshold"},{"corners":[71.81,4.06,95.88,40.42],"class_id":1,"score":0.276,"dropped":"score is below the threshold"},{"corners":[62.45,4.52,80.65,36.32],"class_id":2,"score":0.27,"dropped":"score is below the threshold"},{"corners":[72.95,41.11,90.74,76.16],"class_id":2,"score":0.255,"dropped":"score is below the threshold"},{"corners":[62.41,34.69,77.67,66.75],"class_id":2,"score":0.247,"dropped":"score is below the threshold"},{"corners":[0.82,47.06,16.41,78.25],"class_id":2,"score":0.244,"dropped":"score is below the threshold"},{"corners":[60.49,19.65,76.51,54.21],"class_id":2,"score":0.243,"dropped":"score is below the threshold"},{"corners":[75.98,27.63,92.21,63.63],"class_id":2,"score":0.217,"dropped":"score is below the threshold"},{"corners":[63.93,29.55,80.05,65.18],"class_id":2,"score":0.216,"dropped":"score is below the threshold"},{"corners":[0.0,12.03,16.48,50.05],"class_id":2,"score":0.212,"dropped":"score is below the threshold"},{"corners":[9.85,38.93,29.38,74.65],"class_id":2,"score":0.196,"dropped":"score is below the threshold"},{"corners":[62.62,0.0,78.11,21.94],"class_id":2,"score":0.188,"dropped":"score is below the threshold"},{"corners":[49.15,0.0,64.8,24.5],"class_id":2,"score":0.167,"dropped":"score is below the threshold"}]}',NULL);
CREATE TABLE quality_points (
	id INTEGER NOT NULL, 
	label_revision INTEGER NOT NULL, 
	quality JSON NOT NULL, 
	active_seconds DOUBLE NOT NULL, 
	boxes DOUBLE NOT NULL, 
	first_clicks DOUBLE NOT NULL, 
	further_clicks DOUBLE NOT NULL, 
	tag_answers DOUBLE NOT NULL, 
	CONSTRAINT pk_quality_points PRIMARY KEY (id)
);
CREATE TABLE revert_snapshots (
	author VARCHAR NOT NULL, 
	image_id INTEGER NOT NULL, 
	last_revision_id INTEGER NOT NULL, 
	draft TEXT, 
	draft_seconds DOUBLE NOT NULL, 
	draft_version INTEGER NOT NULL, 
	requeue_reason VARCHAR, 
	note VARCHAR, 
	returned_to VARCHAR, 
	is_gold BOOLEAN NOT NULL, 
	CONSTRAINT pk_revert_snapshots PRIMARY KEY (author, image_id), 
	CONSTRAINT fk_revert_snapshots_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "revert_snapshots" VALUES('former',8,7,'{"marks":[{"at":[20.0,20.0],"class_id":1}]}',2.5,3,NULL,NULL,NULL,0);
CREATE TABLE revisions (
	id INTEGER NOT NULL, 
	image_id INTEGER NOT NULL, 
	token VARCHAR, 
	author VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	created DOUBLE NOT NULL, 
	active_seconds DOUBLE, 
	boxes INTEGER NOT NULL, 
	first_clicks INTEGER NOT NULL, 
	further_clicks INTEGER NOT NULL, 
	tag_answers INTEGER NOT NULL, 
	covered TEXT NOT NULL, 
	evidence TEXT NOT NULL, purpose VARCHAR DEFAULT 'labelling' NOT NULL, batch VARCHAR, revert_id VARCHAR, replaced_pseudo_label TEXT, import_id VARCHAR, 
	CONSTRAINT pk_revisions PRIMARY KEY (id), 
	CONSTRAINT fk_revisions_image_id FOREIGN KEY(image_id) REFERENCES images (id), 
	CONSTRAINT uq_revisions_token UNIQUE (token)
);
INSERT INTO "revisions" VALUES(1,1,NULL,'import','boxes',1799125320.8824594,NULL,2,0,0,0,'[[1, 2]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(2,2,NULL,'import','boxes',1799125320.8824601,NULL,1,0,0,0,'[[1, 2]]','{"marks":[{"at":[5.0,5.0,45.0,45.0],"class_id":1}]}','labelling',NULL,NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(3,3,'71fa8205a5614312a648521dd6a936a7','annotator','points',1799125321.2730258,4.0,0,0,0,0,'[[1, 2]]','{"marks":[{"at":[20.0,20.0],"class_id":1},{"at":[60.0,40.0],"class_id":2}]}','labelling',NULL,NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(4,4,'b2194cf335b640cc9f9ca9d851404682','annotator','tags',1799125321.2785018,3.0,0,0,0,0,'[[1, 2]]','{"tags":[{"class_id":1,"count":2},{"class_id":2}]}','labelling',NULL,NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(5,5,'3394856a040b41a288727fea1f73bc03','annotator','empty',1799125321.2868781,2.0,0,0,0,0,'[[1, 2]]','{}','labelling',NULL,NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(6,6,'3730928569f4408a9bdfe10048308c62','annotator','points',1799125321.2894337,2.0,0,0,0,0,'[[1, 2]]','{"marks":[{"at":[30.0,30.0],"class_id":1}]}','labelling',NULL,NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(7,6,'cb3571e8ddea4c628b01ff7d71c74c1f','lead','boxes',1799125321.2943823,9.0,0,0,0,0,'[[1, 2]]','{"marks":[{"at":[10.0,10.0,50.0,50.0],"class_id":1,"mask":{"rings":[[10.0,10.0,50.0,10.0,30.0,50.0]]}}],"crowds":[{"class_id":2,"corners":[60.0,10.0,90.0,70.0]}]}','labelling',NULL,NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(8,4,'undone-check','lead','tags',1799331853.0580456,6.0,0,0,0,0,'[[1, 2]]','{"marks":[{"at":[10.0,10.0,30.0,30.0],"class_id":2}],"tags":[{"class_id":1,"count":2},{"class_id":2}]}','check',NULL,'undone-check',NULL,NULL);
CREATE TABLE settings (
	"key" VARCHAR NOT NULL, 
	value JSON NOT NULL, 
	CONSTRAINT pk_settings PRIMARY KEY ("key")
);
INSERT INTO "settings" VALUES('Identity','{"uid": "6b091cac3a3e445fb1b62dd2169f1361"}');
INSERT INTO "settings" VALUES('WorkerState','{"phase": "stopped", "message": "Not training: no worker is running.", "warning": "", "device": "the CPU (1 threads)", "kernel": "native (CPU, AVX512)", "clicks": "", "study": "", "steps": 338, "published": 1799125334.2618396, "heartbeat": 1799125334.2637813}');
INSERT INTO "settings" VALUES('Policy','{"budget_hours": null, "target_ap": 55.0, "mixture": {}, "images_before": {}}');
INSERT INTO "settings" VALUES('Retirements','{"stack": [{"uid": "retirement", "class_id": 4, "class_name": "kitten", "target_id": 1, "last_revision_id": 5, "redirected_class_ids": [3], "drafts": {"7": {"marks": [{"at": [20.0, 20.0], "class_id": 1, "origin": "drawn", "mask": null}], "tags": [], "crowds": [], "rejections": []}}}]}');
INSERT INTO "settings" VALUES('UndoProgress','{"uid": "retirement", "last_revision_id": 6, "last_image_id": 2}');
CREATE TABLE suggestion_candidates (
	image_id INTEGER NOT NULL, 
	after_revision INTEGER NOT NULL, 
	probe TEXT, 
	detector TEXT, 
	CONSTRAINT pk_suggestion_candidates PRIMARY KEY (image_id), 
	CONSTRAINT fk_suggestion_candidates_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
CREATE TABLE time_spent (
	author VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	purpose VARCHAR NOT NULL, 
	is_timed BOOLEAN NOT NULL, 
	is_validation BOOLEAN NOT NULL, 
	labels INTEGER NOT NULL, 
	images INTEGER NOT NULL, 
	active_seconds DOUBLE NOT NULL, 
	boxes DOUBLE NOT NULL, 
	first_clicks DOUBLE NOT NULL, 
	further_clicks DOUBLE NOT NULL, 
	tag_answers DOUBLE NOT NULL, 
	CONSTRAINT pk_time_spent PRIMARY KEY (author, kind, purpose, is_timed, is_validation)
);
INSERT INTO "time_spent" VALUES('annotator','empty','labelling',1,0,1,1,2.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('annotator','points','labelling',1,0,2,2,6.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('annotator','tags','labelling',1,0,1,1,3.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('import','boxes','labelling',0,0,1,1,0.0,2.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('import','boxes','labelling',0,1,1,1,0.0,1.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('lead','boxes','labelling',1,0,1,1,9.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('lead','tags','check',1,0,1,1,6.0,0.0,0.0,0.0,0.0);
CREATE INDEX ix_images_name ON images (name);
CREATE INDEX ix_revisions_image_id ON revisions (image_id);
CREATE INDEX ix_image_classes_class_id ON image_classes (class_id);
CREATE INDEX ix_images_author ON images (author);
CREATE INDEX ix_images_is_gold ON images (is_gold);
CREATE INDEX ix_revisions_author ON revisions (author);
CREATE INDEX ix_audited_images_image_id ON audited_images (image_id);
CREATE INDEX ix_images_digest ON images (digest);
CREATE INDEX ix_revisions_batch ON revisions (batch) WHERE batch IS NOT NULL;
CREATE INDEX ix_revisions_active_seconds ON revisions (id) WHERE active_seconds IS NOT NULL;
CREATE INDEX ix_images_queue ON images (state, is_validation, skip_count, priority, random_key, classes_covered, kind);
CREATE INDEX ix_proposals_grid ON proposals (class_id, expected_iou, image_id, box_index);
CREATE TRIGGER count_new_image AFTER INSERT ON images FOR EACH ROW WHEN (true) BEGIN INSERT INTO image_counts (state, kind, is_validation, is_test, classes_covered, author, images) VALUES (new.state, coalesce(new.kind, ''), new.is_validation, new.is_test, new.classes_covered, coalesce(new.author, ''), 1) ON CONFLICT (state, kind, is_validation, is_test, classes_covered, author) DO UPDATE SET images = image_counts.images + excluded.images; END;
CREATE TRIGGER recount_image AFTER UPDATE OF state, kind, is_validation, is_test, classes_covered, author ON images FOR EACH ROW WHEN ((old.state, coalesce(old.kind, ''), old.is_validation, old.is_test, old.classes_covered, coalesce(old.author, '')) <> (new.state, coalesce(new.kind, ''), new.is_validation, new.is_test, new.classes_covered, coalesce(new.author, ''))) BEGIN INSERT INTO image_counts (state, kind, is_validation, is_test, classes_covered, author, images) VALUES (old.state, coalesce(old.kind, ''), old.is_validation, old.is_test, old.classes_covered, coalesce(old.author, ''), -1) ON CONFLICT (state, kind, is_validation, is_test, classes_covered, author) DO UPDATE SET images = image_counts.images + excluded.images;INSERT INTO image_counts (state, kind, is_validation, is_test, classes_covered, author, images) VALUES (new.state, coalesce(new.kind, ''), new.is_validation, new.is_test, new.classes_covered, coalesce(new.author, ''), 1) ON CONFLICT (state, kind, is_validation, is_test, classes_covered, author) DO UPDATE SET images = image_counts.images + excluded.images; END;
CREATE TRIGGER count_revision AFTER INSERT ON revisions FOR EACH ROW WHEN (true) BEGIN INSERT INTO time_spent (author, kind, purpose, is_timed, is_validation, labels, images, active_seconds, boxes, first_clicks, further_clicks, tag_answers) SELECT new.author, new.kind, new.purpose, new.active_seconds IS NOT NULL, is_validation, 1, CAST(NOT EXISTS (SELECT 1 FROM revisions r WHERE r.image_id = new.image_id AND r.id < new.id AND (r.author || '', r.kind, r.purpose) = (new.author, new.kind, new.purpose) AND (r.active_seconds IS NULL) = (new.active_seconds IS NULL)) AS INTEGER), coalesce(new.active_seconds, 0), new.boxes, new.first_clicks, new.further_clicks, new.tag_answers FROM images WHERE id = new.image_id ON CONFLICT (author, kind, purpose, is_timed, is_validation) DO UPDATE SET labels = time_spent.labels + excluded.labels, images = time_spent.images + excluded.images, active_seconds = time_spent.active_seconds + excluded.active_seconds, boxes = time_spent.boxes + excluded.boxes, first_clicks = time_spent.first_clicks + excluded.first_clicks, further_clicks = time_spent.further_clicks + excluded.further_clicks, tag_answers = time_spent.tag_answers + excluded.tag_answers; END;
CREATE TRIGGER recount_revisions AFTER UPDATE OF is_validation ON images FOR EACH ROW WHEN (old.is_validation <> new.is_validation) BEGIN INSERT INTO time_spent (author, kind, purpose, is_timed, is_validation, labels, images, active_seconds, boxes, first_clicks, further_clicks, tag_answers) SELECT r.author, r.kind, purpose, active_seconds IS NOT NULL, old.is_validation, -1 * count(*), -1 * count(DISTINCT image_id), -1 * coalesce(sum(active_seconds), 0), -1 * sum(boxes), -1 * sum(first_clicks), -1 * sum(further_clicks), -1 * sum(tag_answers) FROM revisions r WHERE image_id = new.id GROUP BY 1, 2, 3, 4, 5 ON CONFLICT (author, kind, purpose, is_timed, is_validation) DO UPDATE SET labels = time_spent.labels + excluded.labels, images = time_spent.images + excluded.images, active_seconds = time_spent.active_seconds + excluded.active_seconds, boxes = time_spent.boxes + excluded.boxes, first_clicks = time_spent.first_clicks + excluded.first_clicks, further_clicks = time_spent.further_clicks + excluded.further_clicks, tag_answers = time_spent.tag_answers + excluded.tag_answers;INSERT INTO time_spent (author, kind, purpose, is_timed, is_validation, labels, images, active_seconds, boxes, first_clicks, further_clicks, tag_answers) SELECT r.author, r.kind, purpose, active_seconds IS NOT NULL, new.is_validation, 1 * count(*), 1 * count(DISTINCT image_id), 1 * coalesce(sum(active_seconds), 0), 1 * sum(boxes), 1 * sum(first_clicks), 1 * sum(further_clicks), 1 * sum(tag_answers) FROM revisions r WHERE image_id = new.id GROUP BY 1, 2, 3, 4, 5 ON CONFLICT (author, kind, purpose, is_timed, is_validation) DO UPDATE SET labels = time_spent.labels + excluded.labels, images = time_spent.images + excluded.images, active_seconds = time_spent.active_seconds + excluded.active_seconds, boxes = time_spent.boxes + excluded.boxes, first_clicks = time_spent.first_clicks + excluded.first_clicks, further_clicks = time_spent.further_clicks + excluded.further_clicks, tag_answers = time_spent.tag_answers + excluded.tag_answers; END;
CREATE INDEX ix_images_requeue_reason ON images (requeue_reason) WHERE requeue_reason IS NOT NULL;
CREATE INDEX ix_images_auditor ON images (auditor) WHERE auditor IS NOT NULL;
CREATE INDEX ix_revisions_review ON revisions (id) WHERE batch IS NOT NULL;
CREATE INDEX ix_conflict_versions_image_id ON conflict_versions (image_id);
CREATE INDEX ix_images_lease_owner ON images (lease_owner) WHERE lease_owner IS NOT NULL;
CREATE INDEX ix_images_read_error ON images (read_error) WHERE read_error IS NOT NULL;
CREATE INDEX ix_revisions_revert_id ON revisions (revert_id) WHERE revert_id IS NOT NULL;
CREATE INDEX ix_images_change_sequence ON images (change_sequence);
CREATE INDEX ix_images_pseudo_labels ON images (pseudo_label_steps, state, change_sequence);
CREATE INDEX ix_disagreements_score ON disagreements (score);
CREATE INDEX ix_proposals_refine ON proposals (status, expected_iou, image_id, box_index);
CREATE INDEX ix_images_accepted_boxes ON images (random_key) WHERE accepted_box_count > 0;
CREATE INDEX ix_object_tasks_image_id ON object_tasks (image_id);
CREATE INDEX ix_object_tasks_lease_expires ON object_tasks (lease_expires) WHERE lease_expires IS NOT NULL;
CREATE INDEX ix_object_verdicts_task_id ON object_verdicts (task_id);
CREATE INDEX ix_object_verdicts_author_id ON object_verdicts (author, id);
CREATE INDEX ix_object_verdicts_kind_id ON object_verdicts (kind, id);
CREATE INDEX ix_object_verdicts_skips ON object_verdicts (kind, active_seconds) WHERE revision_id IS NULL;
CREATE INDEX ix_revisions_import_id ON revisions (import_id) WHERE import_id IS NOT NULL;
CREATE INDEX ix_pseudo_labels_import_id ON pseudo_labels (import_id) WHERE import_id IS NOT NULL;
COMMIT;
